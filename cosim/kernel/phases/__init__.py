"""The three-phase power flow of the kernel. It is compiled on its own, when a three-phase grid first runs."""
