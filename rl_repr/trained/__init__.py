"""What a run learnt, for use outside it. docs/how-to/use-a-policy.md has examples."""

from rl_repr.trained.encoder import TrainedEncoder, load_encoder
from rl_repr.trained.policy import TrainedPolicy, load_policy

__all__ = ["TrainedEncoder", "TrainedPolicy", "load_encoder", "load_policy"]
