"""Training jobs: the hook in each rank, the agent's end of it, and what the controller concludes."""
