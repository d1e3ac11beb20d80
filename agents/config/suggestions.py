"""Suggestions for a misspelt word."""

import difflib
from collections.abc import Iterable


def suggest(word: object, options: Iterable[str], most: int = 20) -> str:
    """A hint for a word that is not among `options`: the closest option, or else a list of up to `most`."""
    lowered = {option.lower(): option for option in options}
    if close := difflib.get_close_matches(str(word).lower()[:200], lowered, 1):
        return f'did you mean "{lowered[close[0]]}"?'
    names = list(lowered.values())
    return f"use one of {', '.join(names[:most])}{', …' if len(names) > most else ''}"
