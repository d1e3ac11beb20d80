"""What lies behind the console: an operator's actions on a run under way, and the run's status."""
