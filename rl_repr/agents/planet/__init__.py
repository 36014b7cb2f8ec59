"""PlaNet (Hafner et al. 2019): planning each action in a learnt model."""
