"""The training loop, and the owner of a run's workers."""
