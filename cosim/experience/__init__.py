"""Fills a repository of experience, and trains the network that discerns a context."""
