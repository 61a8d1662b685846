"""From a cluster to the files that build it, and from a real fabric back to a cluster."""
