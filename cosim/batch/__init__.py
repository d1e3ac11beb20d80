"""Studies: many runs on Dask, and their statistics."""
