"""PSS/E files as ANDES tables. ANDES's own reader is not used, as it drops or replaces much of a file."""
