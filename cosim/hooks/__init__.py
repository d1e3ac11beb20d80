"""What a scenario adds to each step of a run: diagnosis and live values."""
