"""Weeks of failures, and the useful time that they leave."""
