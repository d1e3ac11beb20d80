"""Settings as people type them, and the loading of a user's own code."""
