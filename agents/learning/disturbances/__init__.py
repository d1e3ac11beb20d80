"""The stochastic encoder-decoder of the disturbance `learned`."""
