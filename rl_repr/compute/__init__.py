"""Devices, precision, compilation, the optimiser step and random streams."""
