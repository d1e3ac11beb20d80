"""Control on two time scales: a plan every 15 minutes, which the devices follow in each control period."""
