"""Dreamer (Hafner et al. 2020): an actor that learns by gradients through a learnt model."""
