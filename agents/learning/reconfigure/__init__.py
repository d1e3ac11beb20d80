"""The training of the network that proposes switching states."""
