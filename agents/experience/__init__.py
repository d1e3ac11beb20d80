"""Experience-based control: a repository of models and controllers, and the agents that choose from it."""
