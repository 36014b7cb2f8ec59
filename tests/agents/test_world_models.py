"""World models as users meet them: with objectives, in pictures, and across their phases."""

import json
from pathlib import Path

import av
import pytest
import torch
from PIL import Image

import rl_cluster
import rl_repr
from conftest import read_metrics
from pairings import Pairing
from rl_learner.fast_path import FastPath
from rl_repr.agents.registry import build_agent
from rl_repr.errors import ConfigError
from rl_repr.experience import WindowSpec
from rl_repr.objectives.registry import BUILT_IN
from rl_repr.recipes import schema
from rl_repr.recipes.resolution import resolve
from tape import Tape

HERE = {"inline": True, "threads": 1, "quiet": True}
EVERYTHING = {f"objectives.{name}": {} for name in BUILT_IN} | {"encoder.fusion": "late"}


@pytest.mark.parametrize("recipe", ["planet", "dreamer", "dreamerv3"])
def test_objectives_alone_train_the_encoder_and_their_own_layers(recipe):
    def moved(settings):
        run = Pairing(recipe, settings)
        run.agent.model_loss = lambda _, filtered: (0 * filtered.prior.sum(), {})
        run.agent.behaviour_loss = lambda *_: (0, {})
        return run.parts_moved_by_an_update()

    own = {"policy.encoder", "projection", *(f"objectives.{name}" for name in BUILT_IN)}
    assert own <= moved(EVERYTHING)
    assert not own & moved({})


def test_an_objectives_clip_lies_in_its_window_and_stops_at_the_episodes_end():
    run = Pairing("dreamerv3", {"objectives.spr.steps": 2}, steps=60)
    windows = run.windows(WindowSpec(256, 6, across_episodes=True))
    rows = torch.arange(6, dtype=torch.uint8)[:, None, None, None].expand_as(windows.frames)
    context = run.agent.context(windows._replace(frames=rows))
    starts = context.frames[:, 0, 0, 0, 0].long()
    assert set(starts.tolist()) == {0, 1, 2, 3}
    for clip, start in enumerate(starts):
        assert context.actions[clip].equal(
            windows.actions[clip, start + 1 : start + 3].clamp(-1, 1)
        )
        assert context.valid[clip].tolist() == [
            not windows.last[clip, start : start + k].any() for k in (1, 2)
        ]
    assert not context.valid.all()


@pytest.mark.slow
def test_dreamerv3_with_psrl_is_a_setting_and_its_flow_can_be_drawn(train):
    run = train(
        "dreamerv3",
        env="Track",
        steps=220,
        settings={"objectives.psrl": {}, "encoder.fusion": "late"},
    )
    assert any("loss/psrl" in line for line in read_metrics(run.directory))
    assert rl_cluster.plot(run.directory, steps=30)["photometric_ratio"] > 0
    assert rl_cluster.plot(run.directory, steps=30, kind="imagination")["errors"]
    assert rl_repr.load_encoder(run.directory).stack_shape == (1, 1, 32, 32)


def test_the_actor_imagines_only_actions_that_the_model_expects_to_be_allowed():
    run = Pairing("dreamerv3", {"env.kwargs.masks": "info"}, env="spaces:Sampled-v0")
    assert "mask_head" in run.parts_moved_by_an_update()
    run.agent.mask_head[-1].bias.data = torch.tensor([9.0, -9, 9])
    dream = run.agent.dream(run.agent.policy.rssm.blank(64))
    assert set(dream.actions.flatten().tolist()) == {0, 2}


def test_an_update_writes_its_states_back_to_replay(train, monkeypatch):
    def weights():
        return train("dreamerv3", steps=260).summary["weights_sha256"]

    revised = weights()
    monkeypatch.setattr("rl_replay.Shard.revise", lambda *_: None)
    assert weights() != revised


@pytest.mark.parametrize(
    ("recipe", "env"),
    [
        ("dreamerv3", "CatchByFeel"),
        pytest.param("planet", "Reach", marks=pytest.mark.slow),
        pytest.param("simple", "Catch", marks=pytest.mark.slow),
    ],
)
def test_plot_draws_and_films_what_the_model_imagines(train, cli, recipe, env):
    run = train(recipe, env=env, steps=208)
    done = cli("plot", run.directory, "--steps", 45, "--out", "a.png", "--json")
    drawn = json.loads(done.stdout)
    assert (drawn["kind"], Path(drawn["video"]).name) == ("imagination", "a-clips.mp4")
    assert Image.open("a.png").width == 1800
    with av.open(drawn["video"]) as video:
        assert sum(1 for _ in video.decode()) == 20
    model, repeat = drawn["errors"].values()
    assert len(model) == len(repeat) == 15
    assert sum(model) > sum(repeat) > 0  # it has learnt nothing yet


def test_plot_says_why_an_agent_imagines_nothing(train):
    with pytest.raises(ConfigError, match=r"no imagination to draw.*learns no world model"):
        rl_cluster.plot(train(steps=8).directory, kind="imagination")


def test_greedy_planning_repeats_whatever_the_seed(train):
    run = train("planet", env="Reach", steps=8)

    def play(**options):
        policy = rl_repr.load_policy(run.directory, **options)
        return [policy.act(policy.make_env().reset(seed=0)[0]).tolist() for _ in range(3)]

    assert play(greedy=True, seed=1) == play(greedy=True, seed=2)
    assert play(seed=1) != play(seed=2)


@pytest.mark.slow
def test_simple_stopped_amid_a_phase_trains_its_model_on_unchanged(train):
    """A resume starts new games, so the one step after the cycle must teach nothing."""
    experiment = {"steps": 129, "settings": {"agent.model_updates": 40}}
    whole = train("simple", **experiment)

    def stop(event):
        if event.metrics.get("pretraining/updates") == 100:
            event.stop()

    stopped = train("simple", **experiment, on_log=stop)
    assert stopped.summary["status"] == "stopped"
    resumed = rl_cluster.resume(stopped.directory, **HERE)
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]
    slices = [
        x["pretraining/updates"]
        for x in read_metrics(resumed.directory)
        if "pretraining/updates" in x
    ]
    assert slices == [100, 120, 121]


@pytest.mark.parametrize(
    ("recipe", "convolutions"), [("dreamer", "nature"), ("dreamerv3", "impala")]
)
def test_under_other_convolutions_the_stored_settings_build_the_same_decoder(recipe, convolutions):
    run = Pairing(recipe, {"encoder.convolutions": convolutions})
    stored = schema.validate(schema.as_tree(run.config) | {"objectives": {}})
    again = build_agent(stored, run.agent.spec, run.agent.device)
    assert str(again.decoder) == str(run.agent.decoder)


def test_simulating_leaves_the_models_update_recorded():
    run = Pairing("simple")
    path = FastPath(run.agent, recorder=Tape())
    for _ in range(2):
        run.agent.update_model(run.windows(run.config.agent.window_spec(run.config)))
        run.agent.simulate(run.rollout())
    assert (path.take_notices(), str(path)) == ((), "CUDA graphs")


def test_simple_refuses_masks_that_its_model_cannot_foresee(train):
    with pytest.raises(ConfigError, match="masks actions, which SimPLe's model cannot foresee"):
        train("simple", env="spaces:Sampled-v0", settings={"env.kwargs.masks": "info"})


@pytest.mark.parametrize(
    ("recipe", "env", "settings", "cause"),
    [
        ("dreamerv3", "Catch", {"env.frame_stack": 4}, "one frame at a time"),
        ("dreamerv3", "Catch", {"augmentation.shift": 4}, "augments frames only for objectives"),
        ("dreamerv3", "Catch", {"replay.priority_exponent": 1}, "learns from windows"),
        ("dreamerv3", "Catch", {"replay.warmup_steps": 64}, "Raise it to 65"),
        ("dreamerv3", "Catch", {"replay": {"warmup_steps": 70, "capacity": 99}}, "two windows"),
        ("dreamerv3", "Catch", {"objectives.spr": {}, "agent.sequence_length": 5}, "further ahead"),
        ("dreamer", "Reach", {"env.frame_size": 40}, "Raise it to 46"),
        ("planet", "Reach", {"agent.candidates": 100}, "must be fewer than"),
        ("simple", "Catch", {"steps": 6400}, "would be plain PPO"),
        ("simple", "Catch", {"agent.cycle_steps": 1000}, "multiple of one round"),
        ("simple", "Pong", {"agent.reward_clip": None}, "must be clipped"),
        ("simple", "Pong", {"env.frame_size": 16}, "Raise it to 18"),
        ("planet", "Pendulum-v1", {}, "env.pixels=true"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_cause(recipe, env, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        resolve(recipe, settings={"env.id": env} | settings)
