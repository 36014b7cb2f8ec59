"""Measuring how fast each part of a recipe runs on this machine."""

# The learner comes first, so that the process's peak memory is its own.
PARTS = ("learner", "replay", "environment", "end-to-end")
