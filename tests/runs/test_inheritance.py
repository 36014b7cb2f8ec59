"""Starting from another run's networks, or from its encoder, frozen or not."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rl_cluster
from rl_repr import ConfigError
from rl_repr.objectives import Objective
from rl_repr.runs.checkpoint import Checkpoint, load_newest
from stored_runs import HERE, released_run

RUN = Path("run")
EXAMPLES = Path(__file__).parents[2] / "examples"
ENCODER = "policy.encoder."
SMALL = {"env.frame_size": 36}
CLIPS = SMALL | {"replay.warmup_steps": 20}
ENVS = {"sac": "Reach"}
TEMPAL = SMALL | {"envs": 2, "tempal.random_steps": 16, "tempal.pretraining_updates": 2}


class Normalised(nn.Sequential):
    """An encoder whose running statistics change in training mode."""

    def __init__(self, config, channels):
        super().__init__(nn.Conv2d(channels, 4, 8, 8), nn.BatchNorm2d(4), nn.ReLU())


class Shrinking(Objective):
    """It has no weights of its own to train."""

    def forward(self, context):
        return context.query.latent.flatten(1).square().mean(dim=1), {}


class Resetting(Shrinking):
    @torch.no_grad()
    def after_update(self):
        next(self.host.encoder.parameters()).mul_(0.9)


@pytest.fixture(scope="module")
def short(train):
    def run(recipe, settings, **arguments):
        arguments = {"env": ENVS.get(recipe, "Catch"), "steps": 32, "eval_episodes": 1} | arguments
        return train(recipe, settings=settings, **arguments)

    return run


@pytest.fixture(scope="module")
def source(short):
    return short("der", CLIPS, seed=1)


def first_and_last(run):
    folder = run.directory / "checkpoints"
    checkpoints = Checkpoint(folder / "step-000000000000"), load_newest(folder)
    return [one.arrays("networks") for one in checkpoints]


def under(arrays, prefix):
    found = {k.removeprefix(prefix): x.tobytes() for k, x in arrays.items() if k.startswith(prefix)}
    assert found, prefix
    return found


@pytest.mark.parametrize(
    ("recipe", "settings", "copies"),
    [
        ("der", CLIPS, {"target.": "policy."}),
        ("sac", CLIPS, {"target_encoder.": ENCODER, "target_critic.": "critic."}),
        ("ppo", SMALL | {"envs": 2}, {}),
    ],
)
def test_all_networks_are_copied_and_targets_start_as_the_loaded_ones(
    short, recipe, settings, copies
):
    earlier = short(recipe, settings, seed=1)
    run = short(recipe, settings | {"init.run": earlier.directory})
    theirs, (first, last) = first_and_last(earlier)[1], first_and_last(run)
    for name in first.keys() - {name for name in first if name.startswith(tuple(copies))}:
        np.testing.assert_array_equal(first[name], theirs[name])
    for target, online in copies.items():
        assert under(first, target) == under(theirs, online) != under(theirs, target)
    assert under(last, ENCODER) != under(first, ENCODER)
    digest = earlier.summary["weights_sha256"]
    assert run.summary["init"] == {
        "run": str(earlier.directory),
        "steps": 32,
        "weights_sha256": digest,
    }


@pytest.mark.parametrize(
    ("recipe", "settings", "copies"),
    [
        ("curl", {}, ["target.encoder.", "objectives.curl.key_encoder."]),
        (
            "der",
            {"objectives.spr.learning_rate": 0.01, "objectives.spr.steps": 1},
            ["objectives.spr.average.encoder."],
        ),
        ("drq", {"agent.type": "dqn:DQN"}, ["target.encoder."]),
    ],
)
def test_a_frozen_encoder_and_its_averages_stay_as_loaded_while_the_rest_learns(
    short, source, monkeypatch, recipe, settings, copies
):
    monkeypatch.syspath_prepend(EXAMPLES)
    init = {"init": {"run": source.directory, "part": "encoder", "frozen": True}}
    run = short(recipe, CLIPS | settings | init | {"encoder.convolutions": "small"})
    theirs, (first, last) = first_and_last(source)[1], first_and_last(run)
    for name in [ENCODER, *copies]:
        assert under(first, name) == under(last, name) == under(theirs, ENCODER)
    assert under(theirs, "policy.head.") != under(first, "policy.head.")
    assert under(last, "policy.head.") != under(first, "policy.head.")


def test_frozen_statistics_stay_too_and_a_resume_needs_no_source(short):
    own = CLIPS | {"encoder.type": f"{__name__}:Normalised"}
    earlier = short("sac", own, seed=1)
    theirs = first_and_last(earlier)[1]
    own |= {"objectives.own.type": f"{__name__}:Shrinking", "objectives.own.learning_rate": 0.1}
    run = short("sac", own | {"init.run": earlier.directory, "init.frozen": True})
    shutil.rmtree(earlier.directory)
    resumed = rl_cluster.resume(run.directory, steps=40, **HERE)
    assert (resumed.summary["updates"], resumed.summary["init"]) == (20, run.summary["init"])
    assert under(first_and_last(resumed)[1], ENCODER) == under(theirs, ENCODER)


def test_code_that_writes_to_a_frozen_encoder_ends_the_run(short, source):
    settings = CLIPS | {"init.run": source.directory, "init.frozen": True}
    with pytest.raises(ConfigError, match=r"init.frozen is set, but policy.encoder has changed"):
        short("der", settings | {"objectives.own.type": f"{__name__}:Resetting"})


def test_both_of_tempals_encoders_are_copied(short):
    earlier = short("tempal", TEMPAL, seed=1)
    run = short(
        "tempal", SMALL | {"envs": 2, "init.run": earlier.directory, "init.part": "encoder"}
    )
    theirs, first = first_and_last(earlier)[1], first_and_last(run)[0]
    for name in (ENCODER, "policy.embedder."):
        assert under(first, name) == under(theirs, name)
    assert under(first, "policy.history.") != under(theirs, "policy.history.")


def test_tempal_skips_pretraining_and_both_its_encoders_freeze(short):
    earlier = short("tempal", TEMPAL, seed=1)
    run = short("tempal", SMALL | {"envs": 2, "init.run": earlier.directory, "init.frozen": True})
    resumed = rl_cluster.resume(run.directory, steps=48, **HERE)
    theirs, last = first_and_last(earlier)[1], first_and_last(resumed)[1]
    for name in (ENCODER, "policy.embedder."):
        assert under(last, name) == under(theirs, name)
    assert under(last, "policy.history.") != under(theirs, "policy.history.")


@pytest.mark.parametrize("name", ["psrl", "sac"])
def test_a_released_run_is_a_source_for_a_run_with_its_settings(name):
    earlier = released_run(name, Path("earlier"))
    settings = {"init.run": earlier, "steps": 1, "eval.episodes": 1}
    run = rl_cluster.train(earlier / "config.yaml", out=RUN, settings=settings, **HERE)
    theirs = load_newest(earlier / "checkpoints").arrays("networks")
    assert under(first_and_last(run)[0], "policy.") == under(theirs, "policy.")


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        (
            "der",
            {"agent.hidden_size": 32},
            r"shape \(64, \d+\), not \(32, \d+\).*agent.hidden_size=64.*init.part=encoder",
        ),
        ("der", {"init.part": "encoder", "env.frame_stack": 2}, "frame_stack=4.*name another run"),
        ("ppo", {"encoder.convolutions": "small"}, "has no policy.head.*init.part=encoder"),
        ("der", {"init.run": "nowhere"}, "holds no checkpoint"),
    ],
)
def test_a_source_that_does_not_fit_is_refused_before_the_run_starts(
    short, source, recipe, settings, message
):
    with pytest.raises(ConfigError, match=f"^init.run: .*{message}"):
        short(recipe, SMALL | {"init.run": source.directory} | settings, out=RUN)
    assert not RUN.exists()


def test_an_encoder_with_more_layers_is_refused_although_the_first_ones_fit(short):
    deeper = short("der", CLIPS | {"encoder.type": f"{__name__}:Normalised"}, steps=1)
    init = {"init.run": deeper.directory, "init.part": "encoder"}
    with pytest.raises(ConfigError, match=r"no place for its policy.encoder.convolutions.1"):
        short("der", CLIPS | init | {"encoder.type": "tiny_encoder:Tiny"})
