"""The distributed optimal power flow on a radial grid, by the alternating direction method of multipliers (ADMM)."""
