"""Where grids come from, and how a pandapower network becomes plain arrays."""
