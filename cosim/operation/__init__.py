"""The run's side of the console: an operator's actions on a run in progress, and the run's status."""
