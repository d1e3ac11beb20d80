"""The names of the simulated network's packet counters."""

KINDS = ("measurements", "messages", "setpoints")
MEASUREMENTS, MESSAGES, SETPOINTS = range(len(KINDS))
COUNTS = ("sent", "lost", "late", "bytes")
SENT, LOST, LATE, BYTES = range(len(COUNTS))
COLUMNS = (*(f"{kind}_{count}" for kind in KINDS for count in COUNTS), "areas_fallen_back")
"""The columns of the table `network`."""
NUMBERS = (*COUNTS, *(f"{kind}.{count}" for kind in KINDS for count in COUNTS), "fallback_share", "dropped_frames")
"""The numbers in the summary's `network`."""
