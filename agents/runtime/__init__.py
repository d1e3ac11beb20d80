"""Runs agents in a process or on a node, and carries their messages."""
