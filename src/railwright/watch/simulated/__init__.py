"""A cluster for demos and tests: real agents read it, but its counters come from the packet engine."""
