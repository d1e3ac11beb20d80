"""The simulated network between the agents, and between each agent and its devices."""
