"""Searches over the engines."""
