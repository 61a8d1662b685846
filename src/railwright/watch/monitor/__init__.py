"""From reports to alerts. Nothing here waits, or reads a clock."""
