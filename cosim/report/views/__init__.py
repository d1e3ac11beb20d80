"""The views of a run over time. Each file says which panels one view has."""
