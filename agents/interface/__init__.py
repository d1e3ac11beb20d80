"""The controller interface, and the registry of the built-in kinds."""
