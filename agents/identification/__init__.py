"""The learned plant model, as far as it needs no torch: the network, its derivatives, and learning online."""
