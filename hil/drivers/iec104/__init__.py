"""IEC 60870-5-104, as an outstation (the controlled station) or as a master (the controlling station)."""
