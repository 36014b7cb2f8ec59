"""PSRL on Rainbow, and one batch that holds every kind of episode boundary."""

import torch

from rl_repr.agents.registry import build_agent
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips
from rl_repr.recipes.resolution import resolve

ABLATIONS = ["C", "C+T", "P", "C+P", "C+T+P"]
CPU = torch.device("cpu")
WEIGHTS = torch.tensor([1.0, 0.7, 0.2, 0.5])


def make_agent(terms="C+T+P", settings=None, *, channels=1, device=CPU):
    given = {"env.id": "Pong", "precision": "fp32", "objectives.psrl.terms": terms}
    config = resolve("psrl", preset="smoke", settings=given | (settings or {}))
    size = config.env.stored_size
    torch.manual_seed(0)
    return build_agent(config, EnvSpec((channels, size, size), 4), device)


def make_clips(*, channels=1, stack=4, size=84):
    """Four clips of three steps. Clip 1 starts on a terminal step, and clip 2 on a time limit.

    The top third of a frame stands still, and the oldest frame of clip 3 is padding.
    """
    generator = torch.Generator().manual_seed(1)

    def frames(count):
        blocks = torch.randint(192, (4, count, channels, 10, 10), generator=generator)
        grain = torch.randint(64, (4, count, channels, size, size), generator=generator)
        block_of = torch.arange(size) * 10 // size
        made = (blocks[..., block_of, :][..., block_of] + grain).byte()
        made[:, 1:, :, : size // 3] = made[:, :1, :, : size // 3]
        made[3, 0] = 0
        return made

    return Clips(
        frames=frames(stack + 1),
        bootstrap=frames(stack),
        actions=torch.tensor([[2, 0, 1], [1, 0, 0], [3, 0, 0], [0, 3, 0]]),
        rewards=torch.tensor([[0.5, 0, 3], [-1, 0, 0], [1, 0, 0], [0, 1, 0]]),
        terminal=torch.tensor([[0, 0, 0], [1, 0, 0], [0, 0, 0], [0, 1, 0]]).bool(),
        valid=torch.tensor([[1, 1, 1], [1, 0, 0], [1, 0, 0], [1, 1, 0]]).bool(),
    )
