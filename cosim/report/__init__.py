"""The HTML reports of runs, studies and diagnoses, and their plots."""
