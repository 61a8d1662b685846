"""Ways to see a controller: a page, metrics and a webhook."""
