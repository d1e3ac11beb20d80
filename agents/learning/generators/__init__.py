"""Makes the generator controllers' models: with torch, or by evolution."""
