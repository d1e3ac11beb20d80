"""Keeps text in a CSV file from being run by a spreadsheet."""

import re

FORMULA = re.compile(r"^([=+@\t\r]|-(?![\d.]+$))")
"""The start of a text that a spreadsheet would take for a formula. An apostrophe before it keeps it text."""
