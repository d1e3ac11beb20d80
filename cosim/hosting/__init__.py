"""Hosting capacity: how much PV, or how many heat pumps or chargers, a grid can take under a controller."""
