"""The AC power flow, shared by the simulated grid and by controllers' own models."""
