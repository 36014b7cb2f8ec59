"""Showing a run while it trains: the progress bar, heartbeats, Redis and Prometheus."""
