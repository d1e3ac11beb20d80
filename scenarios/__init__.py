"""The example scenarios, shipped as `cosim.examples`."""
