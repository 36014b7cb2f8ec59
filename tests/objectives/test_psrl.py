"""How the PSRL objective is wired into Rainbow: what it costs, trains, masks and logs."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn

from psrl_batch import ABLATIONS, CPU, WEIGHTS, make_agent, make_clips
from rl_repr.compute import hardware
from rl_repr.errors import ConfigError
from rl_repr.networks.augment import augment
from rl_repr.objectives import spread

NO_AUGMENTATION = {"augmentation.shift": 0, "augmentation.intensity": 0}


def without_rl_loss(agent):
    agent.td_loss = lambda outputs, target: (0 * outputs.sum(dim=1), torch.zeros(len(outputs)))
    return agent


def gradients(agent, clips, weights=WEIGHTS, draws=1):
    """Each parameter's gradient, always under the same draws of the augmentation."""
    torch.manual_seed(2)
    agent.zero_grad()
    for _ in range(draws):
        agent.loss(clips, weights)[0].backward()
    return {
        name: torch.zeros_like(p) if p.grad is None else p.grad.clone()
        for name, p in agent.named_parameters()
    }


def logged(agent, clips):
    torch.manual_seed(2)
    metrics = agent.loss(clips, WEIGHTS.to(agent.device))[1].metrics
    return {name: value.item() for name, value in metrics.items()}


def with_other_next_frame(clips, sample):
    frames = clips.frames.clone()
    frames[sample, -1] = 255 - frames[sample, -1]
    return replace(clips, frames=frames)


@pytest.mark.parametrize(
    ("terms", "without_gradient"), [("C+T+P", 9), ("C+T", 5), ("P", 8), ("none", 4)]
)
def test_an_update_encodes_only_the_frames_that_its_terms_need(terms, without_gradient):
    agent, frames = make_agent(terms), {True: 0, False: 0}

    def count(module, inputs, output):
        frames[output.requires_grad] += len(output)

    agent.policy.encoder.convolutions[0].register_forward_hook(count)
    agent.update(make_clips(), WEIGHTS)
    assert frames == {True: 4 * 4, False: 4 * without_gradient}


def test_the_control_has_the_same_policy_network_and_rl_loss_and_nothing_else():
    psrl, control = make_agent(), make_agent("none")
    torch.testing.assert_close(
        control.policy.state_dict(), psrl.policy.state_dict(), rtol=0, atol=0
    )
    assert all(name.startswith("policy.") for name in control.state_dict())

    ours, theirs = logged(psrl, make_clips()), logged(control, make_clips())
    assert theirs["loss/rl"] == ours["loss/rl"]
    assert not any("psrl" in name for name in theirs)


@pytest.mark.parametrize("terms", ABLATIONS)
def test_the_auxiliary_loss_alone_trains_the_encoder_and_its_own_heads(terms):
    agent = without_rl_loss(make_agent(terms))
    before = copy.deepcopy(agent.state_dict())
    metrics = agent.update(make_clips(), WEIGHTS).metrics

    trained = ["policy.encoder.convolutions.", "objectives.psrl."]
    if terms != "C":  # the similarity also reaches the fusion, and ψ but not its noise
        trained += ["policy.encoder.fusion.", "policy.head.value.hidden."]
        trained += ["policy.head.advantage.hidden."]
    expected = {n for n in before if n.startswith(tuple(trained)) and not n.endswith("_sigma")}
    moved = {name for name, value in agent.state_dict().items() if not value.equal(before[name])}
    assert moved == expected
    assert any(name.startswith("objectives.psrl.") for name in moved)
    assert metrics["loss/rl"] == 0
    assert metrics["loss/psrl"] != 0


def test_the_transform_term_trains_the_flow_network_through_the_warp():
    last_layer = "objectives.psrl.flow.output.weight"
    alone, with_p, with_t = (
        gradients(make_agent(terms), make_clips())[last_layer] for terms in ("C", "C+P", "C+T")
    )
    torch.testing.assert_close(with_p, alone)
    assert (with_t - alone).norm() > 0.01 * alone.norm()


def test_a_terminal_step_gives_no_auxiliary_gradient():
    agent = without_rl_loss(make_agent())
    only_terminal = torch.tensor([0.0, 1, 0, 0])
    assert not any(g.any() for g in gradients(agent, make_clips(), only_terminal).values())


def test_the_next_frame_is_ignored_after_a_terminal_step_but_not_after_a_time_limit():
    agent, clips = without_rl_loss(make_agent()), make_clips()
    original = gradients(agent, clips)
    after_terminal = gradients(agent, with_other_next_frame(clips, 1))
    after_time_limit = gradients(agent, with_other_next_frame(clips, 2))
    torch.testing.assert_close(after_terminal, original, rtol=0, atol=0)
    name = "policy.encoder.convolutions.0.weight"
    assert not after_time_limit[name].allclose(original[name])


def test_a_batch_of_terminal_steps_logs_no_loss_and_no_nan():
    clips = make_clips()
    metrics = logged(make_agent(), replace(clips, terminal=torch.ones_like(clips.terminal)))
    assert metrics["loss/psrl"] == metrics["psrl/photometric"] == 0
    assert metrics["psrl/photometric_ratio"] == 1


def test_only_the_query_stack_receives_a_gradient(monkeypatch):
    agent, clips, inputs = make_agent(), make_clips(), {}
    stacks = {
        "query": clips.frames[:, :-1],
        "newest": clips.frames[:, -1:],
        "target": clips.frames[:, 1:],
        "bootstrap": clips.bootstrap,
    }

    def watched(given, *arguments):
        drawn = augment(given, *arguments)
        role = next(role for role, stack in stacks.items() if stack.equal(given))
        inputs[role] = drawn.inputs.clone().requires_grad_()
        return drawn._replace(inputs=inputs[role])

    monkeypatch.setattr("rl_repr.objectives.host.augment", watched)
    monkeypatch.setattr("rl_repr.objectives.psrl.objective.augment", watched)
    gradients(agent, clips)
    assert inputs["query"].grad.any()
    assert inputs["newest"].grad is None
    assert inputs["target"].grad is None
    assert inputs["bootstrap"].grad is None


def test_a_lagging_target_network_gets_no_gradient_from_psrl():
    agent = make_agent(settings={"agent.target_period": 100})
    before = copy.deepcopy(agent.target.state_dict())
    agent.update(make_clips(), WEIGHTS)
    assert all(parameter.grad is None for parameter in agent.target.parameters())
    torch.testing.assert_close(agent.target.state_dict(), before, rtol=0, atol=0)


def test_batch_norm_keeps_no_statistics_and_stays_out_of_the_policy():
    agent = make_agent()
    norms = [name for name, part in agent.named_modules() if isinstance(part, nn.BatchNorm2d)]
    assert norms == ["objectives.psrl.transition.layers.2"]
    assert list(agent.get_submodule(norms[0]).state_dict()) == ["weight", "bias"]

    transition = agent.objectives["psrl"].transition
    latent, action = torch.rand(4, 64, 7, 7), torch.eye(4)
    in_training = transition(latent, action)
    transition(5 * latent, action)
    assert transition.eval()(latent, action).equal(in_training)


def sliding_clips(pixels):
    """A texture that moves right by so many pixels a frame."""
    clips = make_clips()
    frames = [clips.frames[:, 1].roll(step * pixels, dims=-1) for step in range(5)]
    return replace(clips, frames=torch.stack(frames, dim=1))


@pytest.mark.parametrize(
    ("flow", "least", "most"), [(0, 0.9999, 1.0001), (-2, 0, 0.1), (2, 1.5, 2)]
)
def test_the_logged_ratio_measures_real_motion_whatever_the_shift(flow, least, most):
    agent = make_agent()
    given = torch.tensor([flow, 0.0]).view(2, 1, 1)
    agent.objectives["psrl"].flow.forward = lambda a, b: given.expand(len(a), 2, 21, 21)
    assert least <= logged(agent, sliding_clips(2))["psrl/photometric_ratio"] <= most


@pytest.mark.parametrize("augmentation", ["shift+intensity", "translate", "crop"])
def test_equal_frames_have_no_flow_and_a_ratio_of_one_under_any_augmentation(augmentation):
    agent = without_rl_loss(make_agent("C", {"augmentation": augmentation}))
    clips = make_clips(size=100 if augmentation == "crop" else 84)
    frozen = replace(clips, frames=clips.frames[:, 1:2].repeat(1, 5, 1, 1, 1))
    metrics = agent.update(frozen, WEIGHTS).metrics
    assert metrics["psrl/spill"] < 1e-6
    assert metrics["psrl/photometric_ratio"] == 1
    assert metrics["gradient_norm"] < 0.01


def test_the_loss_is_the_same_for_faint_motion_as_for_bright():
    agent, bright = make_agent("C", NO_AUGMENTATION), sliding_clips(2)
    nn.init.zeros_(agent.objectives["psrl"].flow.output.weight)
    for clips in (bright, replace(bright, frames=bright.frames // 4)):
        assert logged(agent, clips)["psrl/photometric"] == pytest.approx(1, abs=0.01)


def test_spread_is_the_rms_distance_of_directions_from_their_mean():
    # (1, 0) and (0, 1) each lie √½ from (½, ½). Lengths do not count.
    assert spread(torch.tensor([[3.0, 0], [0, 5]])) == pytest.approx(0.5**0.5)
    assert spread(torch.tensor([[3.0, 0], [-1, 0]])) == 1
    assert spread(torch.tensor([[3.0, 4], [6, 8]])) == pytest.approx(0, abs=1e-7)


def test_the_logged_spreads_fall_to_zero_when_the_encoder_collapses():
    agent, names = make_agent(), ("latent_spread", "psrl/projection_spread")
    healthy = logged(agent, make_clips())
    nn.init.zeros_(agent.policy.encoder.convolutions[0].weight)
    collapsed = logged(agent, make_clips())
    assert all(healthy[name] > 0.01 for name in names)
    assert [collapsed[name] for name in names] == pytest.approx([0, 0], abs=1e-6)


def test_a_broken_encoder_gives_a_loss_that_is_not_finite_and_no_crash():
    agent = make_agent("C+T")
    nn.init.constant_(agent.policy.encoder.convolutions[0].bias, float("nan"))
    assert agent.update(make_clips(), WEIGHTS).metrics["loss/psrl"].isnan()


def test_black_frames_give_bounded_gradients():
    agent, clips = make_agent(), make_clips()
    black = replace(clips, frames=torch.zeros_like(clips.frames))
    assert agent.update(black, WEIGHTS).metrics["gradient_norm"] < 1000


@pytest.mark.parametrize(
    ("precision", "native", "expected"),
    [
        ("auto", True, torch.bfloat16),
        ("auto", False, torch.float32),
        ("fp32", True, torch.float32),
        ("bf16", True, torch.bfloat16),
    ],
)
def test_bf16_runs_only_in_convolutions_and_only_where_native(
    monkeypatch, precision, native, expected
):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: native)
    agent = make_agent(settings={"precision": precision, "env.frame_size": 44})
    dtypes = {nn.Conv2d: set(), nn.Linear: set()}
    for module in agent.modules():
        for kind, seen in dtypes.items():
            if isinstance(module, kind):
                module.register_forward_hook(lambda _, x, y, seen=seen: seen.add(y.dtype))
    metrics = agent.loss(make_clips(size=44), WEIGHTS)[1].metrics
    assert dtypes == {nn.Conv2d: {expected}, nn.Linear: {torch.float32}}
    assert {value.dtype for value in metrics.values()} == {torch.float32}


def test_bf16_is_refused_where_it_would_be_emulated(monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: False)
    with pytest.raises(ConfigError, match="needs native bf16"):
        make_agent(settings={"precision": "bf16"})


# In one draw, a maximum that rounding moves can outweigh the rest of so small a batch.
gradients_over_draws = partial(gradients, draws=4)


@pytest.mark.skipif(not hardware.has_bf16(CPU), reason="this CPU has no native bf16")
def test_bf16_losses_and_gradients_stay_close_to_fp32():
    exact, fast = make_agent(), make_agent(settings={"precision": "bf16"})
    ours, theirs = logged(fast, make_clips()), logged(exact, make_clips())
    assert ours != theirs
    assert ours == pytest.approx(theirs, rel=0.01, abs=0.005)

    ours, theirs = (gradients_over_draws(agent, make_clips()) for agent in (fast, exact))
    for name, gradient in theirs.items():
        cosine = (ours[name] * gradient).sum() / (ours[name].norm() * gradient.norm())
        assert cosine > 0.95, name


@pytest.mark.skipif(not hardware.has_bf16(CPU), reason="this CPU has no native bf16")
@pytest.mark.parametrize("size", [44, 52, 64, 68, 100])
def test_bf16_gradients_are_sound_at_any_frame_size(size):
    exact, fast = (
        gradients_over_draws(
            make_agent(settings={"env.frame_size": size, "precision": precision}),
            make_clips(size=size),
        )
        for precision in ("fp32", "bf16")
    )
    for name, gradient in exact.items():
        assert (fast[name] - gradient).norm() <= 0.6 * gradient.norm(), name


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cuda_and_cpu_give_the_same_losses(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cuda, clips = torch.device("cuda"), make_clips()
    settings = NO_AUGMENTATION | {"agent.noisy_sigma": 0}  # the devices' generators differ
    on_cpu = logged(make_agent(settings=settings), clips)
    on_gpu = logged(make_agent(settings=settings, device=cuda), clips.map(lambda x: x.to(cuda)))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3, abs=1e-4)
