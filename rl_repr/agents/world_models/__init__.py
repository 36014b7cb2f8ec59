"""What PlaNet, Dreamer and DreamerV3 share: a recurrent state-space model, and its training."""
