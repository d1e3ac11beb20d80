"""The grid models: steady-state and dynamic."""
