"""A repository of experience on disk: its entries, and how runs fill it."""
