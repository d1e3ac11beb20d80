"""What inverters, batteries, chargers, tap changers and generators do with their set-points."""
