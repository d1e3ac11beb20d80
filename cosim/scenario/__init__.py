"""The scenario file: its typed model, and how it is read."""
