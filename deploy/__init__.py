"""Service templates and examples for deployment, shipped as `cosim.kit`."""
