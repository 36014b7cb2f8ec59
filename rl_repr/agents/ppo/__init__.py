"""Proximal Policy Optimization (Schulman et al. 2017), with or without TempAl's history."""
