"""Runs and sweeps in an object store. They write to a working copy, which is uploaded meanwhile."""
