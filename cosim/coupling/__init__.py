"""gridloop on mosaik."""
