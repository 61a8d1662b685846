"""What the network costs a training run, a service, and weeks of failures."""
