"""Training of the diagnoser's networks, in torch."""
