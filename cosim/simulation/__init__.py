"""A scenario made concrete, and the stages of its steps."""
