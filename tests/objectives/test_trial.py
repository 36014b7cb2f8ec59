"""The trial update that shows the mistakes of a user's objective before the warm-up."""

from pathlib import Path

import pytest
import torch
from torch import nn

from rl_repr import ConfigError
from rl_repr.agents.registry import build_agent
from rl_repr.agents.trial import try_objectives
from rl_repr.envs import inspect_env
from rl_repr.objectives import MovingAverage, Objective
from rl_repr.recipes.resolution import resolve


class Sound(Objective):
    def __init__(self, config, host):
        super().__init__(config, host)
        self.layer = nn.Linear(host.head.projection_size, 1)

    def forward(self, context):
        return self.losses(context.query.latent), {}

    def losses(self, latent):
        return (self.layer(self.host.project(latent)).squeeze(1) - 1).square()


class StartsAtZero(Sound):
    def __init__(self, config, host):
        super().__init__(config, host)
        nn.init.zeros_(self.layer.weight)


class Waits(Sound):
    def forward(self, context):
        return torch.zeros(len(context.frames)), {}


class WarmsItsLayerFirst(Sound):
    updates = 0

    def forward(self, context):
        latent = context.query.latent
        return self.losses(latent.detach() if self.updates < 100 else latent), {}

    def after_update(self):
        self.updates += 1


class Detached(Sound):
    """What changes in it during an update is no counter."""

    def __init__(self, config, host):
        super().__init__(config, host)
        self.slow, self.norm = (
            MovingAverage(host, 0.5),
            nn.BatchNorm2d(host.encoder.latent_shape[0]),
        )

    def forward(self, context):
        return self.losses(self.norm(context.query.latent.detach())), {}

    def after_update(self):
        self.slow.update()


class Probe(Detached):
    trains_encoder = False


class Scalar(Sound):
    def forward(self, context):
        return self.losses(context.query.latent).mean(), {}


class Column(Sound):
    def forward(self, context):
        return self.losses(context.query.latent)[:, None], {}


class Bare(Sound):
    def forward(self, context):
        return self.losses(context.query.latent)


class ReadsAnAction(Sound):
    def forward(self, context):
        return self.losses(context.query.latent) * context.actions[:, 0, 0], {}


class FailsAfterwards(Sound):
    def after_update(self):
        self.slow.update()


def tried(kind, recipe="der", env="Catch", **more):
    kind = kind if ":" in kind else f"{__name__}:{kind}"
    settings = {"env.id": env, "env.frame_size": 36, "objectives.own.type": kind} | more
    config = resolve(recipe, preset="smoke", settings=settings)
    agent = build_agent(config, inspect_env(config.env), torch.device("cpu"))
    before = torch.get_rng_state()
    try_objectives(agent)
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("Scalar", "its loss is a scalar. Leave out the mean"),
        ("Column", r"of shape \(8,\).*has the shape \(8, 1\)"),
        ("Bare", "does not return such a pair"),
        ("ReadsAnAction", r"IndexError at line \d+ of test_trial.py.*`future_frames` from 0"),
        ("FailsAfterwards", "AttributeError.*slow"),
        ("Detached", "gives the encoder no gradient"),
    ],
)
def test_a_mistake_is_named(kind, message):
    with pytest.raises(ConfigError, match=rf"^objectives.own \(\w+:{kind}\) .*{message}"):
        tried(kind)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("StartsAtZero", {}),
        ("Sound", {"objectives.own.weight": 0}),
        ("Sound", {"objectives.own.learning_rate": 0.1}),
        ("Waits", {}),
        ("WarmsItsLayerFirst", {}),
        ("Probe", {}),
        ("Detached", {"init.run": "earlier", "init.frozen": True}),
        ("ReadsAnAction", {"objectives.spr.steps": 2}),  # another objective has asked for frames
    ],
)
def test_a_sound_objective_passes(kind, settings):
    tried(kind, **settings)


@pytest.mark.parametrize(("recipe", "env"), [("der", "Catch"), ("ppo", "Catch"), ("rad", "Reach")])
def test_the_example_passes_with_each_agent(monkeypatch, recipe, env):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    tried("inverse_dynamics:InverseDynamics", recipe, env)


def test_a_run_is_refused_before_it_starts(train):
    with pytest.raises(ConfigError, match="its loss is a scalar"):
        train(out="run", settings={"objectives.own.type": f"{__name__}:Scalar"})
    assert not Path("run").exists()
