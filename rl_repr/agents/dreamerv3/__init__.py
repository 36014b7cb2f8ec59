"""DreamerV3 (Hafner et al. 2025): an actor and a critic that learn inside a categorical model."""
