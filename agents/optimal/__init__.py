"""The yardsticks: the optimum of one step, of the forecast, and of the true future."""
