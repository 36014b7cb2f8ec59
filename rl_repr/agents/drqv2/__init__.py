"""DrQ-v2 (Yarats et al. 2021): DDPG with twin critics, n-step returns and augmentation."""
