"""Agents that read a live cluster, and a controller that runs the doctor's rules on it and acts."""
