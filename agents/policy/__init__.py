"""The controller `policy`, and the vectors of observations and actions that it shares with the environments."""
