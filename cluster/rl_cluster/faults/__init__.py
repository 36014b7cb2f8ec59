"""Noticing failed workers and stop signals, and deciding what a run survives."""
