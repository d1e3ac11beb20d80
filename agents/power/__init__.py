"""The balanced AC power flow on plain arrays, for the simulated grid and for controllers' own models."""
