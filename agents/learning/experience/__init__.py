"""Training of the context estimator's networks, in torch."""
