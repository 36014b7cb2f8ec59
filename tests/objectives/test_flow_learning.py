"""PSRL's flow learns the motion of sprites, under the recipe's own augmentation."""

import pytest
import torch
import torch.nn.functional as F

from rl_repr.agents.registry import build_agent
from rl_repr.analysis.motion import Pairs, photometric_ratio
from rl_repr.compute.optimization import descend
from rl_repr.envs import EnvSpec
from rl_repr.objectives import Context
from rl_repr.recipes.resolution import resolve

SIZE, SIDE = 60, 8
BACKGROUND = F.interpolate(
    torch.rand(1, 1, 10, 10, generator=torch.Generator().manual_seed(0)) * 70, SIZE, mode="bilinear"
)[0, 0].byte()
# Each sprite's speed in pixels a step, the middle of its half of the frame, and its grey.
SPRITES = ((1, (14, 26), 255), (3, (38, 26), 170))
DIRECTIONS = torch.tensor([[1, 0], [-1, 0], [0, 1], [0, -1], [1, 1], [-1, -1], [1, -1], [-1, 1]])


def sprites(count):
    """[N, 3, 1, H, W] clips, and each sprite's [N, 2, (x, y)] last corner and velocity."""
    clips = BACKGROUND.repeat(count, 3, 1, 1, 1)
    speeds, middles, greys = (torch.tensor(column) for column in zip(*SPRITES, strict=True))
    velocities = DIRECTIONS[torch.randint(8, (count, 2))] * speeds[:, None]
    corners = middles + torch.randint(-4, 5, (count, 2, 2)) * torch.tensor([1, 3])
    for clip, last, velocity in zip(clips, corners, velocities, strict=True):
        for back, frame in enumerate(reversed(clip.unbind())):
            for (x, y), grey in zip((last - back * velocity).tolist(), greys, strict=True):
                frame[:, y : y + SIDE, x : x + SIDE] = grey
    return clips, corners, velocities.float()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "stray"),
    # Each of Impala's cells sees the whole frame, so a little of the motion reaches them all.
    [("psrl", 0.25), pytest.param("bbf-psrl", 0.5, marks=pytest.mark.long)],
)
def test_each_sprites_direction_and_speed_are_recovered_and_nothing_else_moves(recipe, stray):
    settings = {"env.id": "Pong", "env.frame_size": SIZE, "env.frame_stack": 2, "precision": "fp32"}
    config = resolve(recipe, preset="cpu", settings=settings)
    assert config.augmentation.shift >= 3
    assert config.augmentation.intensity == 0.05
    torch.manual_seed(0)
    agent = build_agent(config, EnvSpec((1, SIZE, SIZE), 1), torch.device("cpu"))
    psrl, ones = agent.objectives["psrl"], torch.ones(16, 1)
    for _ in range(500):
        context = Context(agent.host, sprites(16)[0], ones[..., None], ones, ones.bool())
        descend(agent.optimizer, psrl(context)[0].mean(), config.agent.max_gradient_norm)

    clips, corners, velocities = sprites(256)
    with torch.no_grad():
        earlier, later = clips[:, 1] / 255, clips[:, 2] / 255
        before, after = map(agent.host.encoder.convolve, (earlier, later))
        pairs = Pairs(earlier, later, psrl.flow(after, before), psrl.flow.grids)
        assert not psrl.flow(after, after).any()
    motion = -pairs.pixel_flow()
    found = torch.stack(
        [
            torch.stack([field[:, y : y + SIDE, x : x + SIDE].mean(dim=(1, 2)) for x, y in places])
            for field, places in zip(motion, corners.tolist(), strict=True)
        ]
    )
    cosines = F.cosine_similarity(found, velocities, dim=2)
    for sprite, (speed, *_) in enumerate(SPRITES):
        for direction in DIRECTIONS:
            chosen = (velocities[:, sprite] == speed * direction).all(dim=1)
            assert cosines[chosen, sprite].mean() > 0.9, (speed, direction)
    slow, fast = (found.norm(dim=2) / velocities.norm(dim=2)).mean(dim=0)
    assert 0.6 < slow < 1.4
    assert 0.6 < fast < 1.4
    far = F.max_pool2d((later != earlier).float(), 17, stride=1, padding=8)[:, 0] == 0
    assert motion.norm(dim=1)[far].mean() < stray  # pixels
    assert photometric_ratio(pairs) < 0.6
