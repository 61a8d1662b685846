"""What agents, relays, controllers and operators say to each other."""
