"""Makes the keys of a run, its nodes and their broker."""
