"""Whole updates of PlaNet and Dreamer in float64, written from their descriptions alone.

Weights are a dict with the names of the agent's `state_dict`. Images are flattened in (h, w,
channel) order. `rows` is a dict of [B, T, ...] columns, as `make_rows` gives. The authors' windows
hold one episode; here one that begins inside a window starts from zeros, and a rollout from a
terminal frame has no weight.
"""

import math

import torch
import torch.nn.functional as F

FREE_NATS, GAMMA, LAMBDA, HORIZON = 3, 0.99, 0.95, 15
BETA1, BETA2 = 0.9, 0.999
MODEL = ("policy.encoder", "policy.rssm", "policy.reward_head", "policy.continue_head", "decoder")
# The weights that each optimiser trains, its rate, its ε and its largest norm.
OPTIMISERS = {
    "planet": {"total": (MODEL, 1e-3, 1e-4, 1000)},
    "dreamer": {
        "total": (MODEL, 6e-4, 1e-7, 100),
        "actor": ("policy.actor", 8e-5, 1e-7, 100),
        "critic": ("critic", 8e-5, 1e-7, 100),
    },
}


class Noise:
    """Keeps what `source` draws, so that an oracle can take the same numbers in the same order."""

    def __init__(self, monkeypatch, source):
        self.left = []
        for kind in ("uniform", "normal"):
            monkeypatch.setattr(source, kind, self._keeping(kind, getattr(source, kind)))

    def _keeping(self, kind, draw):
        def keep(*arguments):
            self.left.append((kind, numbers := draw(*arguments)))
            return numbers

        return keep

    def take(self, kind, shape):
        drawn, numbers = self.left.pop(0)
        assert (drawn, numbers.shape) == (kind, shape)
        return numbers.double()


def make_rows(marks, frame_shape, actions, *, continuous=True):
    """Random windows. In `marks`, F is a first frame, T a terminal one and L a time limit's."""

    def marked(letters):
        return torch.tensor([[mark in letters for mark in window] for window in marks])

    first = marked("F")
    shape = first.shape
    taken = 2 * torch.rand(*shape, actions) - 1 if continuous else torch.randint(actions, shape)
    taken[first] = 0
    frames = torch.randn(*shape, *frame_shape) * 5
    if len(frame_shape) == 3:  # each has a brightness of its own, so that embeddings differ
        frames = (torch.rand(frames.shape) ** (3 * torch.rand(*shape, 3, 1, 1)) * 255).byte()
    return {
        "frames": frames,
        "actions": taken,
        "rewards": 3 * torch.randn(shape) * ~first,
        "first": first,
        "last": marked("TL"),
        "terminal": marked("T"),
    }


def read(agent):
    return {name: value.double() for name, value in agent.state_dict().items()}


def read_gradients(agent):
    trained = [(name, one) for name, one in agent.named_parameters() if one.requires_grad]
    return {name: one.grad.double() for name, one in trained}


def assert_near(found, wanted, tolerance):
    """Each tensor is right to within that share of its norm, which must not be 0."""
    assert found.keys() == wanted.keys()
    for name, value in wanted.items():
        assert (found[name] - value).norm() < tolerance * value.norm(), name


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def dense(w, name, x, layers, activation):
    for index in range(layers):
        x = activation(linear(w, f"{name}.{2 * index}", x))
    return linear(w, f"{name}.{2 * layers}", x)


def encode(w, x):
    for name in (f"policy.encoder.convolutions.{index}" for index in (0, 2, 4, 6)):
        x = F.conv2d(x, w[f"{name}.weight"], w[f"{name}.bias"], stride=2).relu()
    return x.permute(0, 2, 3, 1).flatten(1)


def decode(w, s):
    x = linear(w, "decoder.expand", s)[:, :, None, None]
    for index, kernel in enumerate((5, 5, 6, 6)):
        weight, bias = (w[f"decoder.layers.{2 * index}.{kind}"] for kind in ("weight", "bias"))
        assert weight.shape[2:] == (kernel, kernel)
        x = F.conv_transpose2d(x.relu() if index else x, weight, bias, stride=2)
    return x


def recur(w, h, z, action, activation):
    x = activation(linear(w, "policy.rssm.core.inputs.0", torch.cat([z, action], 1)))
    cell = "policy.rssm.core.cell"
    of_x = (x @ w[f"{cell}.weight_ih"].T + w[f"{cell}.bias_ih"]).chunk(3, 1)
    of_h = (h @ w[f"{cell}.weight_hh"].T + w[f"{cell}.bias_hh"]).chunk(3, 1)
    reset, keep = (of_x[0] + of_h[0]).sigmoid(), (of_x[1] + of_h[1]).sigmoid()
    return keep * h + (1 - keep) * (of_x[2] + reset * of_h[2]).tanh()


def belief(w, name, x, activation):
    mean, spread = dense(w, f"policy.rssm.{name}", x, 1, activation).chunk(2, 1)
    return torch.distributions.Normal(mean, (1 + spread.exp()).log() + 0.1)


def draw(normal, noise):
    return normal.mean + normal.stddev * noise.take("normal", normal.mean.shape)


def model_losses(w, rows, noise, *, planet):
    """The loss's terms, the [B, T] divergences, and the [B, T, ...] posterior h and z."""
    activation, reward_layers, reward_weight = (F.relu, 3, 10) if planet else (F.elu, 2, 1)
    pixels = rows["frames"].double()
    images = pixels / 255 - 0.5
    if planet:
        dither = noise.take("uniform", pixels.movedim(2, -1).shape).movedim(-1, 2)
        images = (pixels / 8).floor() / 32 + dither / 32 - 0.5
    size, latents = w["policy.rssm.prior.2.weight"].T.shape
    h, z = images.new_zeros(len(images), size), images.new_zeros(len(images), latents // 2)
    steps = []
    for t in range(images.shape[1]):
        goes_on = ~rows["first"][:, t, None]
        h = recur(w, h * goes_on, z * goes_on, rows["actions"][:, t].double() * goes_on, activation)
        posterior = belief(w, "posterior", torch.cat([h, encode(w, images[:, t])], 1), activation)
        z = draw(posterior, noise)
        s = torch.cat([h, z], 1)
        reward = dense(w, "policy.reward_head", s, reward_layers, activation)[:, 0]
        kl = torch.distributions.kl_divergence(posterior, belief(w, "prior", h, activation))
        step = {"h": h, "z": z, "kl": kl.sum(1)}
        step["reconstruction"] = (decode(w, s) - images[:, t]).square().sum((1, 2, 3)) / 2
        step["reward"] = reward_weight * (reward - rows["rewards"][:, t]).square() / 2
        if "policy.continue_head.0.weight" in w:
            target = (1 if planet else GAMMA) * (1 - rows["terminal"][:, t].double())
            p = dense(w, "policy.continue_head", s, 3, activation)[:, 0].sigmoid()
            step["continue"] = -10 * (target * p.log() + (1 - target) * (1 - p).log())
        steps.append(step)
    columns = {name: torch.stack([step[name] for step in steps], 1) for name in steps[0]}
    h, z, kl = (columns.pop(name) for name in ("h", "z", "kl"))
    losses = {name: column.mean() for name, column in columns.items()}
    losses["kl"] = (kl - FREE_NATS).relu().mean() if planet else kl.mean().clamp(min=FREE_NATS)
    return losses | {"total": sum(losses.values())}, kl.detach(), (h, z)


def actor(w, s):
    """The normal distribution that tanh squashes."""
    m, u = dense(w, "policy.actor", s, 4, F.elu).chunk(2, 1)
    std = (1 + (u + math.log(math.e**5 - 1)).exp()).log() + 1e-4
    return torch.distributions.Normal(5 * (m / 5).tanh(), std)


def behaviour_losses(w, h, z, terminal, noise):
    """Dreamer's losses of the actor and of the critic, from [N] starts."""
    s, r, v, gamma = {}, {}, {}, {}
    for t in range(1, HORIZON + 1):
        action = draw(actor(w, torch.cat([h, z], 1).detach()), noise).tanh()
        h = recur(w, h, z, action, F.elu)
        z = draw(belief(w, "prior", h, F.elu), noise)
        s[t], gamma[t] = torch.cat([h, z], 1), torch.tensor(GAMMA, dtype=torch.float64)
        r[t] = dense(w, "policy.reward_head", s[t], 2, F.elu)[:, 0]
        v[t] = dense(w, "critic", s[t], 3, F.elu)[:, 0]
        if "policy.continue_head.0.weight" in w:
            gamma[t] = dense(w, "policy.continue_head", s[t], 3, F.elu)[:, 0].sigmoid()
    returns = {HORIZON: v[HORIZON]}
    for t in range(HORIZON - 1, 0, -1):
        returns[t] = r[t] + gamma[t] * ((1 - LAMBDA) * v[t + 1] + LAMBDA * returns[t + 1])
    weight, losses = 1 - terminal.double(), {"actor": 0, "critic": 0}
    for t in range(1, HORIZON):
        error = dense(w, "critic", s[t].detach(), 3, F.elu)[:, 0] - returns[t].detach()
        losses["actor"] -= (weight * returns[t]).mean() / (HORIZON - 1)
        losses["critic"] += (weight * error.square() / 2).mean() / (HORIZON - 1)
        weight = weight * gamma[t].detach()
    return losses


def start(weights):
    zeros = {name: torch.zeros_like(value) for name, value in weights.items()}
    return {"weights": weights, "mean": zeros, "square": zeros, "count": 0}


def update(recipe, state, rows, noise):
    """The losses, the clipped gradients, their norms before that, and the [B, T] divergences."""
    w = {name: value.clone().requires_grad_() for name, value in state["weights"].items()}
    losses, kl, posterior = model_losses(w, rows, noise, planet=recipe == "planet")
    if recipe == "dreamer":
        h, z = (part.detach().flatten(0, 1) for part in posterior)
        losses |= behaviour_losses(w, h, z, rows["terminal"].flatten(), noise)
    gradients, norms = {}, {}
    for loss, (parts, _, _, limit) in OPTIMISERS[recipe].items():
        names = [name for name in w if name.startswith(parts)]
        found = torch.autograd.grad(losses[loss], [w[x] for x in names], materialize_grads=True)
        norms[loss] = math.sqrt(sum(one.square().sum() for one in found))
        for name, one in zip(names, found, strict=True):
            gradients[name] = one * min(1, limit / norms[loss])
    return {name: loss.item() for name, loss in losses.items()}, gradients, norms, kl


def step(recipe, state, gradients):
    """The state after every Adam has taken its step."""
    weights, means, squares, count = {}, {}, {}, state["count"] + 1
    for parts, rate, epsilon, _ in OPTIMISERS[recipe].values():
        for name in (name for name in gradients if name.startswith(parts)):
            means[name] = BETA1 * state["mean"][name] + (1 - BETA1) * gradients[name]
            squares[name] = BETA2 * state["square"][name] + (1 - BETA2) * gradients[name] ** 2
            rms = (squares[name] / (1 - BETA2**count)).sqrt()
            change = rate * means[name] / (1 - BETA1**count) / (rms + epsilon)
            weights[name] = state["weights"][name] - change
    return {"weights": weights, "mean": means, "square": squares, "count": count}
