"""The grid as plain arrays: its element tables, its areas, and what a step costs."""
