"""SimPLe (Kaiser et al. 2020): PPO inside a stochastic video model."""
