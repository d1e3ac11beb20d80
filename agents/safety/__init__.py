"""The safety step: corrects planned set-points so that the grid's limits hold."""
