"""Every objective with every agent: what trains what, and what is refused."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from naive_replay import FRAME_SHAPE, Stream, calls
from pairings import Pairing
from rl_replay import Shard, Streams
from rl_repr import ConfigError
from rl_repr.agents.ppo.lookahead import look_ahead
from rl_repr.compute import hardware
from rl_repr.experience import ClipSpec
from rl_repr.objectives.registry import BUILT_IN
from rl_repr.recipes.resolution import resolve
from rl_repr.settings.documents import parse_overrides

AGENTS = ["der", "sac", "ppo"]
OBJECTIVES = {name: {f"objectives.{name}": {}} for name in BUILT_IN}
OBJECTIVES["psrl"] |= {"encoder.fusion": "late"}
OBJECTIVES["curl, control"] = {"objectives.curl.form": "control", "augmentation": "crop"}
OBJECTIVES["spr, augmented"] = {"objectives.spr": {}, "augmentation": "translate+shift"}
OBJECTIVES["spr, own step"] = {"objectives.spr.learning_rate": 1e-3}
EVERYTHING = {f"objectives.{name}": {} for name in BUILT_IN} | {"encoder.fusion": "late"}


def without_rl_loss(run, monkeypatch):
    if run.config.agent.kind == "rainbow":
        run.agent.td_loss = lambda outputs, _: (0 * outputs.sum(dim=1), torch.zeros(len(outputs)))
    monkeypatch.setattr(
        "rl_repr.agents.sac.agent.critic_loss", lambda q_values, target: 0 * q_values[:, 0]
    )
    monkeypatch.setattr(
        "rl_repr.agents.ppo.agent.clipped_policy_loss", lambda ratios, **_: 0 * ratios
    )
    monkeypatch.setattr("rl_repr.agents.ppo.agent.inconsistency", lambda plain, **_: 0 * plain[1])
    return run


def silent(recipe):
    return {"agent.value_weight": 0, "agent.entropy_weight": 0} if recipe == "ppo" else {}


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("recipe", AGENTS)
def test_an_objective_alone_trains_the_encoder_and_its_own_layers(recipe, objective, monkeypatch):
    name = objective.partition(",")[0]
    run = without_rl_loss(Pairing(recipe, OBJECTIVES[objective] | silent(recipe)), monkeypatch)
    own = {
        f"objectives.{name}.{key}"
        for key, p in run.agent.objectives[name].named_parameters()
        if p.requires_grad
    }
    convolutions = {key for key in run.agent.state_dict() if key.startswith("policy.encoder.conv")}

    assert own
    assert own | convolutions <= run.moved_by_an_update()
    assert run.metrics["loss/rl"] == 0 != run.metrics[f"loss/{name}"]

    off = {f"objectives.{name}.weight": 0, f"objectives.{name}.learning_rate": None}
    settings = OBJECTIVES[objective] | silent(recipe) | off
    assert (
        not convolutions
        & without_rl_loss(Pairing(recipe, settings), monkeypatch).moved_by_an_update()
    )


@pytest.mark.parametrize("recipe", AGENTS)
def test_objectives_add_up_with_their_weights(recipe):
    plain = Pairing(recipe, EVERYTHING).update()
    scaled = Pairing(
        recipe, EVERYTHING | {"objectives.curl.weight": 0.25, "objectives.spr.weight": 10}
    ).update()
    factors = dict.fromkeys(BUILT_IN, 1) | {"curl": 0.25, "spr": 2}
    for name, factor in factors.items():
        assert_close(scaled[f"loss/{name}"], factor * plain[f"loss/{name}"])
    assert_close(scaled["loss/total"], sum(scaled[f"loss/{name}"] for name in ("rl", *BUILT_IN)))


@pytest.mark.parametrize(("priority", "extra"), [("kl", [0, 0]), ("total", [12, 12])])
def test_an_objective_is_weighted_per_sample_and_reaches_priorities_only_if_asked(priority, extra):
    run = Pairing("otrainbow", {"objectives.curl": {}, "agent.priority": priority})
    clips, weights, results = run.clips([0, 1]), tensor([1, 0.25]), []
    for losses in ([0.0, 0], [8.0, 16]):
        run.agent.objectives["curl"].forward = lambda _, losses=losses: (tensor(losses), {})
        results.append(run.agent.loss(clips, weights))
    (plain, without), (total, result) = results
    assert_close(total, plain + (8 + 4) / 2)
    assert_close(result.priorities, without.priorities + tensor(extra))


@pytest.mark.parametrize("name", BUILT_IN)
def test_what_lies_past_a_terminal_step_changes_no_gradient(name):
    run = Pairing("sac", OBJECTIVES[name], env="scripted:Steered-v0")
    context = run.context([0, 2, 3, 4])  # the fifth step ends each game
    assert context.valid.sum(dim=1)[-1] == 0
    noisy = context.frames.clone()
    noisy[:, 3:][~context.valid] = 200

    def gradients(frames):
        torch.manual_seed(0)
        loss = run.agent.loss(replace(context, frames=frames), torch.ones(4))[0]
        return torch.autograd.grad(loss, list(run.agent.policy.encoder.parameters()))

    assert_close(gradients(noisy), gradients(context.frames), rtol=0, atol=0)


def test_a_loss_of_the_wrong_shape_is_an_error():
    run = Pairing("der", {"objectives.curl": {}})
    run.agent.objectives["curl"].forward = lambda _: (torch.zeros(8, 1), {})
    with pytest.raises(ValueError, match=r"objectives\.curl must return .* shape \(8,\)"):
        run.update()


@pytest.mark.parametrize(("recipe", "name"), [("curl", "curl"), ("sac-ae", "autoencoder")])
def test_a_separate_step_moves_the_encoder_once_and_is_left_out_of_the_critics(
    recipe, name, monkeypatch
):
    settings = {f"objectives.{name}.learning_rate": 0.01}
    run = without_rl_loss(Pairing(recipe, settings, env="Reach"), monkeypatch)
    weight = run.agent.policy.encoder.convolutions[0].weight
    before, metrics = weight.clone(), run.update()
    # Adam's first step is as long as its rate.
    assert (weight - before).abs().max().item() == pytest.approx(0.01, rel=1e-3)
    assert metrics["loss/total"] == 0 != metrics[f"loss/{name}"]


def test_spr_scales_the_q_heads_gradient_into_the_encoder_alone():
    def gradients(scale):
        run = Pairing("spr", {"agent.encoder_gradient_scale": scale, "objectives.spr.weight": 0})
        policy = run.agent.policy
        layers = [policy.encoder.convolutions[0].weight, policy.head.value.hidden.weight]
        return torch.autograd.grad(run.agent.loss(run.clips(range(8)), torch.ones(8))[0], layers)

    (encoder, head), halved = gradients(1), gradients(0.5)
    assert_close(halved, (encoder / 2, head))


@pytest.mark.parametrize(
    "settings",
    [
        EVERYTHING,
        {"augmentation": "crop+translate", "augmentation.canvas": True, "encoder.dropout": 0.5},
    ],
    ids=["objectives", "crop and dropout"],
)
def test_ppos_ratio_still_starts_at_one(settings):
    run = Pairing("ppo", settings, steps=6)
    with torch.no_grad():
        run.agent.policy.head.policy.weight.mul_(300)
    run.collector._policy.version = None
    run.collect(24)
    rollout = run.rollout(range(6, 24))
    assert list(run.agent.learn(rollout))[1]["ppo/initial_kl"] < 1e-8


@pytest.mark.parametrize("seed", range(8))
def test_ppos_objectives_see_the_clips_that_replay_would_cut(seed):
    rng, spec, length = np.random.default_rng(seed), ClipSpec(1, 3, 1), 9
    naive = [Stream(env, rng, ending=0.25) for env in range(3)]
    shard = Shard(range(3), ring=20, frame_shape=FRAME_SHAPE, clip=spec)
    shard.insert([stream.play(length) for stream in naive])
    rollout = Streams(calls({range(3): shard}), rng).rollout(range(length), 1).map(torch.from_numpy)

    ahead = look_ahead(rollout, 3)

    for row, (env, step) in enumerate(np.ndindex(3, length)):
        clip = naive[env].clip(step, spec)
        valid = clip.valid & ~clip.terminal
        assert ahead.valid[row].tolist() == valid.tolist()
        assert ahead.actions[row].tolist() == clip.actions.tolist()
        assert ahead.rewards[row].tolist() == clip.rewards.tolist()
        frames = clip.frames[1:] * valid[:, None, None, None]
        np.testing.assert_array_equal(rollout.frames[ahead.frames[row]], frames)


@pytest.mark.parametrize(
    ("recipe", "arguments", "reason"),
    [
        ("sac-state", "objectives.spr={}", "a state has no encoder"),
        ("sac", "objectives.psrl={}", "set encoder.fusion=late"),
        ("sac", "objectives.curl.form=control", "two views would be the same"),
        ("curl", "augmentation=none", "two views would be the same"),
        ("sac", "objectives.alignment={} agent.batch_size=1", "Raise agent.batch_size"),
        ("curl", "objectives.curl.weight=2", "would cancel a weight"),
        ("sac", "encoder.convolutions=nature agent.centre_taps=true", "suits only"),
        ("sac", "tempal.window=2", "tempal.window does not apply.*agent is sac"),
        ("sac", "objectives.tempal={}", "nearest is objectives.alignment"),
        ("sac", "objectives.spr=null", r"write \{\}"),
        ("drq", "env.observation=state", "cannot be augmented"),
        ("sac-state", "augmentation=shift", "cannot be augmented"),
        ("sac-state", "encoder.fusion=late", "env.observation is state"),
        ("tempal", "objectives.spr={} tempal.branches=history", "tempal.branches=ensemble"),
        ("ppo", "objectives.spr={} steps_per_round=4", "further ahead than a rollout"),
    ],
)
def test_a_pairing_that_cannot_work_is_refused_with_the_reason(recipe, arguments, reason):
    env = "Catch" if recipe in ("ppo", "tempal") else "Reach"
    with pytest.raises(ConfigError, match=reason):
        resolve(recipe, settings={"env.id": env} | parse_overrides(arguments.split()))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", AGENTS)
def test_every_objective_runs_under_bf16_close_to_fp32(recipe, monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: True)
    exact, fast = (
        Pairing(recipe, EVERYTHING | {"precision": bits}).update() for bits in ("fp32", "bf16")
    )
    for name in ("rl", *BUILT_IN):
        assert fast[f"loss/{name}"].dtype == torch.float32
        assert_close(fast[f"loss/{name}"], exact[f"loss/{name}"], rtol=0.1, atol=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("recipe", AGENTS)
def test_every_pairing_updates_on_a_gpu(recipe, objective):
    run = Pairing(recipe, OBJECTIVES[objective] | {"precision": "auto"}, device="cuda")
    assert "policy.encoder" in run.parts_moved_by_an_update()
    assert all(value.isfinite() for value in run.metrics.values())
