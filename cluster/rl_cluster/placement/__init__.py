"""What a machine or a cluster offers, and where each worker goes."""
