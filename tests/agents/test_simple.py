"""SimPLe against hand-worked values, float64 oracles and scripted models."""

import math
from collections import Counter
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import simple_oracle as oracle
from on_policy import Parts
from rl_repr import ConfigError
from rl_repr.agents.policy import Exploration
from rl_repr.agents.registry import build_agent
from rl_repr.agents.simple import losses
from rl_repr.agents.simple.bits import BitPrior, noisy_bits
from rl_repr.agents.simple.model import Prediction, VideoModel
from rl_repr.compute.optimization import descend, fused_adam
from rl_repr.compute.optimizers import Adafactor
from rl_repr.envs import EnvSpec, make_env
from rl_repr.experience import Windows
from rl_repr.networks.distributions import Categorical
from rl_repr.recipes.resolution import resolve
from scripted import read

ACTIONS, SHAPE = 3, (2, 3, 4)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@cache
def paper(**settings):
    return resolve("simple", settings={"env.id": "Pong"} | settings)


@cache
def smoke(**agent):
    settings = {f"agent.{name}": value for name, value in agent.items()}
    return resolve("simple", preset="smoke", settings={"env.id": "Catch"} | settings)


def make_agent(**agent):
    run = smoke(**agent).model_copy(update={"precision": "fp32"})
    spec = EnvSpec((1, run.env.frame_size, run.env.frame_size), ACTIONS, continuous=False)
    return build_agent(run, spec, torch.device("cpu"))


def share(happened):
    return happened.float().mean().item()


# Losses


def test_the_pixel_loss_counts_only_what_exceeds_the_floor():
    # The true bytes have chances of 1/2, 1/4 and 0.99, and −ln 0.99 = 0.01 is under the floor.
    frames, chances = torch.tensor([[[[7, 200, 255]]]]).byte(), torch.tensor([0.5, 0.25, 0.99])
    logits = ((1 - chances) / 255).log()[:, None].repeat(1, 256)
    logits[range(3), [7, 200, 255]] = chances.log()
    logits.requires_grad_()
    loss = losses.clipped_pixel_loss(logits=logits.view(1, 1, 3, 1, 256), frames=frames, floor=0.03)
    assert_close(loss, torch.tensor([(math.log(2) - 0.03 + math.log(4) - 0.03 + 0) / 3]))

    loss.backward()
    assert_close(logits.grad[[0, 1], [7, 200]], torch.tensor([-0.5, -0.75]) / 3)
    assert not logits.grad[2].any()


def test_the_reward_losses_match_hand_worked_values():
    signs = torch.tensor([[0.5, 0.3, 0.2]] * 4).log()
    loss = losses.reward_loss(outputs=signs, rewards=torch.tensor([-7.0, 0, 1, 25]))
    assert_close(loss, -torch.tensor([0.5, 0.3, 0.2, 0.2]).log())
    means = torch.tensor([[1.0], [-1.0]])
    assert losses.reward_loss(outputs=means, rewards=torch.tensor([4.0, -1.5])).tolist() == [
        9,
        0.25,
    ]


class Toy(nn.Module):
    """A model whose every output depends on its memory, frame and action, and on nothing else."""

    def __init__(self, reward_outputs=3):
        super().__init__()
        self.reward_outputs, self.fed, self.truths = reward_outputs, [], []

    def predict(self, memory, frame, action):
        seed = [round(memory), int(action), *frame.ravel().tolist()]
        rng = np.random.default_rng(seed)
        pixels = rng.normal(size=(*SHAPE, 256))
        pixels[0, 0, :, 0] += 15  # a well-known background, which falls under the floor
        drawn = {"reward": rng.normal(size=self.reward_outputs), "end": rng.normal()}
        return drawn | {"pixels": pixels, "bits_loss": rng.random()}

    def remember_one(self, memory, frame):
        return memory + float(frame.sum())

    def blank_memory(self, frames):
        return torch.zeros(len(frames), 1, 1, 1)

    def remember(self, memory, frames):
        return memory + frames.sum(dim=(1, 2, 3), keepdim=True)

    def forward(self, memory, frames, actions, truth):
        self.fed.append(frames), self.truths.append(truth)
        inputs = memory.flatten().tolist(), frames.numpy(), actions.argmax(dim=1)
        samples = list(map(self.predict, *inputs))
        pixels, *others = (
            torch.tensor(np.array([sample[name] for sample in samples])).float()
            for name in ("pixels", "reward", "end", "bits_loss")
        )
        return Prediction(pixels.permute(0, 2, 3, 1, 4).contiguous(), *others)


def make_windows(*marks, shape=SHAPE):
    """Random windows with a mark for each row: f is first, t terminal and c a time limit."""
    marks = np.array([list(row) for row in marks])
    first, terminal, cut = (torch.from_numpy(marks == mark) for mark in "ftc")
    frames = torch.randint(256, (*marks.shape, *shape), dtype=torch.uint8)
    frames[:, :, 0, 0] = 0
    actions = torch.randint(ACTIONS, marks.shape) * ~first
    rewards = torch.randint(-2, 3, marks.shape) * ~first * 3.0
    return Windows(frames, actions, rewards, first, terminal | cut, terminal, {})


def as_rows(windows):
    names = {"frame": "frames", "action": "actions", "reward": "rewards"}
    names |= {"first": "first", "terminal": "terminal"}
    columns = {key: getattr(windows, name).numpy() for key, name in names.items()}
    count, length = windows.first.shape
    return [
        [{key: column[window, row] for key, column in columns.items()} for row in range(length)]
        for window in range(count)
    ]


WITHIN = ("..........", ".........t", ".........c")
SHORT = ("f.........", "ftf...cf..", "f..tf....t", "f.....tftf", "..........")
ATARI = {"reward_signs": True, "predicts_ends": False, "reward_clip": 1}


@pytest.mark.parametrize("annealed", [False, True], ids=["true frames", "its own frames"])
@pytest.mark.parametrize("marks", [WITHIN, SHORT], ids=["within episodes", "short episodes"])
@pytest.mark.parametrize("atari", [True, False], ids=["signs", "means and ends"])
def test_the_model_loss_equals_the_oracles(atari, marks, annealed):
    agent, windows = make_agent(**ATARI if atari else {}), make_windows(*marks)
    agent.model = toy = Toy(3 if atari else 1)
    agent.annealed.fill_(annealed * agent.config.annealing_updates)
    loss, metrics = agent.model_loss(windows)

    rows = as_rows(windows)
    expected = oracle.model_terms(toy.predict, toy.remember_one, rows, feeds_back=annealed)
    if atari:
        del expected["end_loss"]
    expected["loss"] = sum(expected.values())
    assert {name: x.item() for name, x in metrics.items()} == pytest.approx(expected, rel=1e-5)
    assert loss.item() == pytest.approx(expected["loss"], rel=1e-5)
    # The bits are chosen from the true next frame, whichever one is fed back.
    assert_close(torch.stack([frames for frames, _ in toy.truths], dim=1), windows.frames[:, 1:])


def test_a_term_with_no_frames_to_count_is_zero():
    agent = make_agent()
    agent.model = Toy(1)
    _, metrics = agent.model_loss(make_windows("f..tf"))
    assert metrics["pixel_loss"] == 0 < metrics["context_loss"]


# Annealing and the bits


def test_the_chance_of_feeding_a_frame_back_follows_the_annealing():
    agent, windows = make_agent(annealing_updates=40_000), make_windows(*["." * 10] * 60)
    agent.model = toy = Toy(1)
    agent.annealed.fill_(10_000)
    agent.model_loss(windows)
    own = (torch.stack(toy.fed, dim=1) != windows.frames[:, :-1]).flatten(2).any(dim=2)
    assert not own[:, :4].any()
    assert share(own[:, 4:]) == pytest.approx(0.25, abs=0.07)
    assert {progress.item() for _, progress in toy.truths} == {0.25}


def test_each_update_of_the_model_is_clipped_and_moves_the_annealing_on():
    agent, progress = make_agent(annealing_updates=2, scale_rewards=False), []
    agent.model.register_forward_pre_hook(lambda _, inputs: progress.append(inputs[3][1].item()))
    for _ in range(4):
        agent.update_model(make_windows("f..", shape=agent.spec.frame_shape))
    assert progress == [0, 0, 0.5, 0.5, 1, 1, 1, 1]
    gradients = [weight.grad for weight in agent.model.parameters() if weight.grad is not None]
    assert nn.utils.get_total_norm(gradients).item() == pytest.approx(1, rel=1e-4)


def draw_bits(logit, progress):
    """Bits and their gradients. Those from the prior are 0 here, to tell them from the others."""
    logits = torch.full((400, 128), logit, requires_grad=True)
    bits = noisy_bits(logits, from_prior=torch.zeros(400, 128), progress=torch.tensor([progress]))
    return bits.detach(), *torch.autograd.grad(bits.sum(), logits)


@pytest.mark.parametrize("progress", [0.0, 0.4, 1.0])
def test_bits_become_signs_and_the_priors_at_the_published_rates(progress):
    bits, _ = draw_bits(1.5, progress)  # 7.5 deviations, so only a flip makes one negative
    replaced = bits.abs() < 1e-6
    own = bits[~replaced]
    assert share(replaced) == pytest.approx(0.5 * progress, abs=0.01)
    assert share(own.abs() > 1 - 1e-6) == pytest.approx(progress, abs=0.01)
    assert share(own < 0) == pytest.approx(0.1 * progress, abs=0.006)


def test_a_soft_bit_is_the_tanh_of_a_noisy_logit():
    bits, gradients = draw_bits(0.5, progress=0.0)
    deviation, mean = torch.std_mean(bits.atanh())
    assert (mean.item(), deviation.item()) == pytest.approx((0.5, 0.2), abs=0.004)
    assert_close(gradients, 1 - bits**2)


def test_a_sign_has_the_gradient_of_the_tanh_and_a_flip_negates_it():
    bits, gradients = draw_bits(1.5, progress=1.0)
    signs = bits.abs() > 0.5
    # If the gradient is sign · (1 − tanh²(x)), then these are the noisy logits.
    deviation, mean = torch.std_mean((1 - (gradients * bits)[signs]).sqrt().atanh())
    assert (mean.item(), deviation.item()) == pytest.approx((1.5, 0.2), abs=0.005)


def test_a_prior_that_knows_nothing_pays_for_one_byte():
    prior = BitPrior(5, 128, dropout=0)
    for weight in prior.parameters():
        nn.init.zeros_(weight)
    assert_close(
        prior.loss(torch.randn(2, 5), torch.randn(2, 128)), torch.full((2,), math.log(256))
    )


def test_a_prior_samples_back_the_bits_that_it_was_taught():
    # Two patterns share their features, so only the first byte tells which one follows.
    prior, features = BitPrior(2, 24, dropout=0), torch.tensor([[3.0, 0], [3, 0], [0, 3]])
    logits, adam = torch.randn(3, 24), fused_adam(prior.parameters(), learning_rate=0.01)
    for _ in range(60):
        descend(adam, prior.loss(features, logits).mean(), max_norm=1)
    taught = [tuple(row) for row in logits.sign().tolist()]

    def drawn(row):
        samples = Counter(map(tuple, prior.sample(features[row].expand(400, 2)).tolist()))
        return [samples[pattern] / 400 for pattern in taught]

    assert drawn(0) == pytest.approx([0.5, 0.5, 0], abs=0.12)
    assert drawn(2) == pytest.approx([0, 0, 1], abs=0.02)


# The model


def small_model(count):
    """Without dropout, and with the same memory, frames, actions and next frames `count` times."""
    model = VideoModel(smoke(model_width=8).agent, EnvSpec(SHAPE, ACTIONS, continuous=False)).eval()
    frames, following = torch.randint(100, (2, 1, *SHAPE)).byte().repeat(1, count, 1, 1, 1)
    actions = F.one_hot(torch.ones(count).long(), ACTIONS).float()
    return model, (model.blank_memory(frames), frames, actions), following


@pytest.mark.parametrize(("progress", "chance"), [(0.25, 0.4), (0.5, 0.8), (1, 0.8)])
@torch.no_grad()
def test_samples_get_bits_at_the_published_rate(progress, chance):
    model, inputs, following = small_model(600)
    without, found = (
        model(*inputs, (following, torch.tensor([float(x)]))).rewards for x in (0, progress)
    )
    assert_close(without, without[:1].expand_as(without))
    assert share((found - without).abs() > 1e-5) == pytest.approx(chance, abs=0.06)


def test_the_posterior_learns_from_the_pixels_and_the_prior_from_its_own_loss():
    model, inputs, following = small_model(8)
    predicted = model(*inputs, (following, torch.ones(1)))

    def trained_by(output):
        model.zero_grad()
        output.square().sum().backward(retain_graph=True)
        moved = (
            name for name, x in model.named_parameters() if x.grad is not None and x.grad.any()
        )
        return {name.split(".")[0] for name in moved} & {"posterior", "prior"}

    assert trained_by(predicted.pixels) == {"posterior"}
    assert trained_by(predicted.bits_loss) == {"prior"}


@torch.no_grad()
def test_a_prediction_follows_chance_memory_and_action_but_not_a_channels_brightness():
    model, (memory, frames, actions), _ = small_model(2)

    def pixels(*inputs):
        torch.manual_seed(1)
        return model(*inputs).pixels

    brighter, plain = frames.clone(), pixels(memory, frames, actions)
    brighter[:, 1] = 2 * frames[:, 1] + 30
    assert_close(pixels(memory, brighter, actions), plain, atol=1e-4, rtol=0)
    assert_close(model.remember(memory, brighter), model.remember(memory, frames))
    for other in (
        plain.flip(0),
        pixels(model.remember(memory, frames), frames, actions),
        pixels(memory, frames, actions.roll(1, dims=1)),
    ):
        assert (other - plain).abs().max() > 1e-3
    assert pixels(memory, 0 * frames, actions).isfinite().all()


@torch.no_grad()
def test_the_papers_atari_frames_are_halved_to_two_by_two_and_back():
    env = make_env(paper().env)
    frames = torch.from_numpy(np.stack([env.reset(0), env.step(0)[0]]))
    assert frames.shape[1:] == env.spec.frame_shape == (3, 105, 80)

    model = VideoModel(paper().agent.model_copy(update={"model_width": 4}), env.spec)
    shapes, actions = [], torch.eye(env.spec.actions)[:1]
    for level in model.down:
        level.register_forward_hook(lambda *call: shapes.append(call[2].shape[1:3]))
    memory = model.remember(model.blank_memory(frames[:1]), frames[:1])
    predicted = model(memory, frames[:1], actions, (frames[1:], torch.ones(1)))
    assert shapes == [(53, 40), (27, 20), (14, 10), (7, 5), (4, 3), (2, 2)]
    assert predicted.frames().shape == (1, 3, 105, 80)
    assert (predicted.pixels.shape[-1], predicted.rewards.shape) == (256, (1, 3))


def test_the_papers_model_has_as_many_weights_as_its_description():
    def layer(inputs, outputs, side=1):
        return (inputs * side**2 + 1) * outputs

    def inject(size, channels):
        return 2 * layer(size, channels)

    def pool(channels):
        return layer(channels, 4) + layer(5 * channels, 2 * channels)

    expected = layer(3 + 64, 2 * 64, 3) + layer(3 + 64, 96)
    for narrow, wide in pairwise([96, 192, 384, 768, 768, 768, 768]):
        expected += layer(narrow, wide, 4) + 2 * wide
        expected += inject(6, wide) + layer(wide, narrow, 4) + 2 * narrow
    expected += inject(6, 768) + inject(128, 768) + 2 * layer(768, 768, 3) + 2 * 768
    expected += layer(96, 3 * 256) + layer(768 + 96, 128) + layer(128, 3)
    expected += layer(6, 96) + inject(6, 96) + layer(96, 128, 8) + layer(128, 512, 8)
    expected += pool(128) + pool(512) + layer(2 * (128 + 512), 128)
    expected += (
        3 * layer(2 * 2 * 768, 128) + layer(256, 4 * 128) + layer(256, 128) + layer(128, 256)
    )

    with torch.device("meta"):
        model = VideoModel(paper().agent, EnvSpec((3, 105, 80), 6, continuous=False))
    # Ours has an output for ends, a second bias in the LSTM, and none in the embedding.
    assert sum(weight.numel() for weight in model.parameters()) == expected + 129 + 512 - 128


# Adafactor


def test_adafactors_first_step_matches_hand_worked_values():
    # With rows of 1 + 4 and 4 + 16 and a total of 25, the estimate equals each square: all steps
    # are 1 in size, times the rate and the weight's RMS. That is 2, or the least of 1e-3.
    matrix, bias = nn.Parameter(torch.full((2, 2), 2.0)), nn.Parameter(torch.zeros(2))
    matrix.grad, bias.grad = torch.tensor([[1.0, -2], [2, 4]]), torch.tensor([50.0, -0.01])
    Adafactor([matrix, bias], learning_rate=0.1, warmup=0).step()
    assert_close(matrix.data, torch.tensor([[1.8, 2.2], [1.8, 1.8]]))
    assert bias.tolist() == pytest.approx([-1e-4, 1e-4])


@pytest.mark.parametrize("warmup", [0, 3])
@pytest.mark.parametrize("shape", [(5,), (4, 3), (1, 3), (4, 3, 2, 2)], ids=str)
def test_adafactors_steps_equal_the_oracles(shape, warmup):
    # A gradient that grows has its step clipped, and one that shrinks does not.
    sizes = torch.tensor([1, 10, 0.1, 0, 100, 1]).view(-1, *[1] * len(shape))
    weight, gradients = nn.Parameter(torch.randn(shape)), sizes * torch.randn(6, *shape)
    expected = oracle.adafactor(weight.tolist(), gradients.tolist(), rate=0.1, warmup=warmup)
    optimizer = Adafactor([weight], learning_rate=0.1, warmup=warmup)
    for weight.grad, after in zip(gradients, expected, strict=True):
        optimizer.step()
        assert_close(weight.data, torch.from_numpy(after).float())


# The schedule


def schedule(run):
    return [(phase.name, phase.updates, due) for phase, due in run.phases]


def test_the_papers_run_has_fifteen_cycles_of_the_published_lengths():
    model = [3, 3, 1, 1, 3, 1, 1, 1, 1, 3, 1, 1, 1, 1, 3]
    policy = [1, 2, 1, 1, 1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 3]
    expected = []
    for cycle in range(15):
        due = 6400 * (cycle + 1)
        expected += [("model", 15_000 * model[cycle], due), ("policy", 1000 * policy[cycle], due)]
    # The authors take 102,400 steps. The benchmark's 100,000 only shorten the last collection.
    for run in (paper(), paper(steps=102_400)):
        assert schedule(run) == expected
        assert run.capacity_per_env >= run.steps


def test_ppo_also_trains_on_the_real_steps_from_the_first_round_to_the_last():
    # Three passes over 3,200 steps, in batches of 20 × 16.
    assert [paper().updates_by(steps) for steps in (3200, 6400, 102_400)] == [30, 60, 32 * 30]


def test_a_larger_budget_only_appends_phases():
    budgets = [6400, 6401, 50_000, 102_400, 102_401, 200_000]
    schedules = [schedule(paper().model_copy(update={"steps": steps})) for steps in budgets]
    assert [len(phases) // 2 for phases in schedules] == [0, 1, 7, 15, 16, 31]
    for budget, (shorter, longer) in zip(budgets, pairwise(schedules), strict=False):
        assert longer[: len(shorter)] == shorter
        assert all(due >= budget for *_, due in longer[len(shorter) :])


def test_the_recipe_has_the_published_settings():
    run = paper()
    expected = {"discount": 0.99, "gae_lambda": 0.95, "ratio_clip": 0.1, "value_weight": 1}
    expected |= {"entropy_weight": 0.01, "reward_clip": 1, "scale_rewards": False}
    expected |= {"learning_rate": 1e-4, "adam_epsilon": 1e-6, "max_gradient_norm": 0.5}
    expected |= {"simulated_envs": 16, "simulated_steps": 50, "eval_temperature": 0.5}
    expected |= {"model_learning_rate": 0.002, "model_warmup_updates": 2000}
    expected |= {"annealing_updates": 40_000, "pixel_loss_floor": 0.03, "predicts_ends": False}
    assert {name: getattr(run.agent, name) for name in expected} == expected
    windows, env = run.agent.window_spec(run), run.env
    assert (windows.count, windows.length, windows.across_episodes) == (4, 10, False)
    assert (env.action_repeat, env.noop_max, env.sticky_actions, run.eval.episodes) == (4, 8, 0, 32)
    assert {group["betas"] for group in make_agent().optimizer.param_groups} == {(0.85, 0.997)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.cycle_steps": 100}, "multiple of one round"),
        ({"agent.cycle_steps": 8}, "Raise it to 12"),
        ({"agent.recurrent": "lstm"}, "Remove agent.recurrent"),
        ({"replay.capacity": 100}, "replay.capacity .* 128"),
        ({"steps": 128_001}, "at most 1,000 cycles"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        resolve("simple", preset="smoke", settings={"env.id": "Catch"} | settings)


# Playing in the model


class Counting(nn.Module):
    """Goes on with a scripted game: it counts the step up, and paints the action beside it."""

    def __init__(self, ends_at):
        super().__init__()
        self.ends_at, self.memories = ends_at, []

    def following(self, frame, action):
        frame = frame.clone()
        frame[0, 0, 2] += 1
        frame[0, 1:] = 100 * action
        return frame

    def blank_memory(self, frames):
        return torch.zeros(len(frames), 1, 1, 1)

    def remember(self, memory, frames):
        return memory / 2 + 1 + frames[:, :, :1, 2:3]

    def forward(self, memory, frames, actions):
        assert not self.training
        self.memories.append(memory.flatten())
        following = torch.stack(list(map(self.following, frames, actions.argmax(dim=1))))
        pixels = torch.zeros(len(frames), *frames.shape[2:], 1, 256)
        pixels.scatter_(4, following.permute(0, 2, 3, 1)[..., None].long(), 0.1)
        ends = torch.where(following[:, 0, 0, 2] >= self.ends_at, 100.0, -100.0)
        return Prediction(pixels, 0.1 * actions, ends, None)


def scripted_parts(env="Ends-v0", *, ends_at=7, padding="black", **agent):
    """Parts with a `Counting` model, and a real rollout. `Ends` and `Cut` last five steps."""
    agent = {"reward_signs": True, "reward_clip": 1, "simulated_steps": 8} | agent
    settings = {f"agent.{name}": value for name, value in agent.items()} | {"env.padding": padding}
    parts = Parts("simple", f"scripted:{env}", settings)
    parts.sharpen()
    parts.play()
    parts.agent.model = Counting(ends_at)
    return parts, parts.streams.rollout(range(8), 4, padding == "repeat").map(torch.from_numpy)


@pytest.mark.parametrize("padding", ["black", "repeat"])
def test_a_simulation_equals_playing_each_game_by_itself(padding):
    parts, real = scripted_parts(padding=padding, simulated_envs=12)
    model, rollout = parts.agent.model, parts.agent.simulate(real)
    stacks, bootstraps = rollout.frames[rollout.histories], []
    for env, start in enumerate(stacks[:, 0]):
        assert (real.frames[real.histories] == start).flatten(2).all(dim=2).any()
        age = int(start[-1, 0, 0, 2])
        stack, remembered = list(start), [*range(max(age - 3, 0), age)]
        for step, action in enumerate(rollout.actions[env]):
            assert torch.equal(stacks[env, step], torch.stack(stack))
            memory = sum((1 + seen) / 2**ago for ago, seen in enumerate(reversed(remembered)))
            assert model.memories[step][env] == memory
            remembered.append(int(stack[-1][0, 0, 2]))
            stack, ended = [*stack[1:], model.following(stack[-1], action)], remembered[-1] == 6
            assert rollout.rewards[env, step] == action - 1
            assert rollout.terminal[env, step] == ended
            assert rollout.cut[env, step] == (step == 7 and not ended)
            if ended:
                stack, remembered = list(start), [*range(max(age - 3, 0), age)]
        bootstraps += [] if ended else [torch.stack(stack)]
    assert 0 < len(bootstraps) < 12
    assert torch.equal(rollout.frames[rollout.bootstraps], torch.stack(bootstraps))
    assert not rollout.frames[0].any()


def test_without_predicted_ends_every_game_is_bootstrapped():
    parts, real = scripted_parts(ends_at=0, predicts_ends=False)
    rollout = parts.agent.simulate(real)
    assert not rollout.terminal.any()
    assert rollout.cut.tolist() == [[False] * 7 + [True]] * 4


@pytest.mark.parametrize("env", ["Ends-v0", "Cut-v0"])
def test_one_game_starts_with_an_episode_and_the_others_anywhere(env):
    parts, real = scripted_parts(env, simulated_steps=1)
    rollouts = [parts.agent.simulate(real) for _ in range(25)]
    starts = np.stack([read(one.frames[one.histories[:, 0, -1]]) for one in rollouts])
    assert not starts[:, 0, 2].any()
    assert len(np.unique(starts[:, 1:].reshape(-1, 3), axis=0)) >= 15  # of 2 × 8 steps


@pytest.mark.parametrize("ends_at", [7, 0], ids=["some games end", "all games end"])
def test_ppo_begins_a_simulated_rollout_at_a_ratio_of_one(ends_at):
    parts, real = scripted_parts(ends_at=ends_at)
    parts.agent.policy.scale.unit.fill_(5)
    rollout = parts.agent.simulate(real)
    log_probabilities, values = parts.recomputed(rollout)
    assert log_probabilities.std() > 1e-3
    assert_close(rollout.extras["log_probability"], log_probabilities)
    assert_close(rollout.extras["value"], 5 * values)
    _, initial, *_ = parts.agent.learn(rollout)
    assert initial["ppo/initial_kl"].item() == pytest.approx(0, abs=1e-7)


def test_simulated_actions_are_sampled_at_temperature_one():
    parts, real = scripted_parts(simulated_envs=16, simulated_steps=20)
    chances = torch.tensor([0.6, 0.4, 0]).expand(16, 3)
    parts.agent.evaluate = lambda *_: (Categorical(chances.log()), torch.zeros(16))
    parts.agent.imagine = lambda _, frames, actions: (frames, 0.0 * actions, actions < 0)
    actions = torch.cat([parts.agent.simulate(real).actions for _ in range(5)])
    assert share(actions == 0) == pytest.approx(0.6, abs=0.04)


def test_mean_rewards_come_back_in_the_environments_unit_and_ends_are_sampled():
    agent = make_agent()
    windows = make_windows("f..", shape=agent.spec.frame_shape)
    agent.update_model(windows._replace(rewards=torch.tensor([[0.0, 50, -50]])))
    agent.model = Toy(1)
    agent.model.predict = lambda *inputs: Toy(1).predict(*inputs) | {"reward": [0.5]}
    _, metrics = agent.model_loss(make_windows("f.")._replace(rewards=torch.tensor([[0.0, 100]])))
    assert metrics["reward_loss"] == (100 / 50 - 0.5) ** 2

    ends = torch.full((2000,), math.log(0.3 / 0.7))
    predicted = Prediction(torch.zeros(2000, 1, 1, 1, 256), torch.full((2000, 1), 0.5), ends, None)
    agent.model.forward = lambda *_: predicted
    outcome = agent.imagine(None, None, torch.zeros(2000).long())
    assert set(outcome.rewards.tolist()) == {25}
    assert share(outcome.terminal) == pytest.approx(0.3, abs=0.04)


def test_each_phase_trains_its_own_networks_and_only_the_model_has_dropout():
    parts = Parts("simple", settings={"agent.simulated_steps": 2, "agent.simulated_envs": 2})
    agent, real, asked, modes = parts.agent, parts.play(), [], []
    agent.model.register_forward_pre_hook(lambda model, _: modes.append(model.training))
    replay = SimpleNamespace(
        windows=lambda spec: make_windows("f.", shape=parts.spec.frame_shape),
        recent=lambda steps: asked.append(steps) or real,
    )

    def trained_by(phase):
        before = {name: weight.clone() for name, weight in agent.named_parameters()}
        modes.clear(), list(agent.pretrain(phase, replay, 1))
        moved = (name for name, x in agent.named_parameters() if not torch.equal(x, before[name]))
        return {name.split(".")[0] for name in moved}, set(modes)

    assert trained_by("policy") == ({"policy"}, {False})
    assert trained_by("model") == ({"model"}, {True})
    assert asked == [128 // 2]  # the latest cycle, which two environments share


# Evaluation


@pytest.mark.parametrize(
    ("training", "settings", "chance"),
    [
        (True, {}, 0.75),
        (False, {}, 0.9),  # 3² : 1²
        (False, {"eval_temperature": 1}, 0.75),
        (False, {"eval_sampled": False}, 1),
    ],
)
def test_only_evaluation_lowers_the_temperature(training, settings, chance):
    distribution = Categorical(torch.tensor([0.75, 0.25, 0]).log().expand(4000, 3))
    exploration = Exploration(np.random.default_rng(0), training)
    decision = make_agent(**settings).policy.decide(
        distribution, torch.zeros(4000), exploration, {}
    )
    assert share(decision.actions == 0) == pytest.approx(chance, abs=0.02)
    assert share(decision.actions == 2) == 0
