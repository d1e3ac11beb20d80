"""The scenario's `diagnosis:`, and the numbers that it adds to the summary."""

NUMBERS: tuple[str, ...] = ()
