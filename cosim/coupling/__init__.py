"""Co-simulation with mosaik: a run's steps, other simulators in a run, and gridloop in a user's mosaik script."""
