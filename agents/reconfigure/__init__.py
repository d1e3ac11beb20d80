"""`reconfigure`: the choice of a radial switching state, by brain-like stochastic search or by branch exchange."""
