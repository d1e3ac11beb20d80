"""Training of the context-discerning network, in torch."""
