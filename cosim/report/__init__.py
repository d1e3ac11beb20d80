"""The pages of runs, studies and diagnoses, and the figures for papers. `static/` has the pages' JavaScript."""
