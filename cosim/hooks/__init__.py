"""What a scenario adds to each step of a run: diagnosis, online identification and live values."""
