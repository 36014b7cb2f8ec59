"""One whole update of DreamerV3 in float64, written from its description alone.

Weights and rows are as in `world_model_oracle`. A block layer's weight is [8, inputs, outputs].
A categorical sample is the class whose log-probability is largest under Gumbel noise.
"""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F

from world_model_oracle import linear

GAMMA, LAMBDA, HORIZON, BLOCKS = 1 - 1 / 333, 0.95, 15, 8
RATE, WARMUP, BETA1, BETA2, SLOW_RATE = 4e-5, 1000, 0.9, 0.999, 0.02
_GRID = torch.linspace(-20, 20, 255, dtype=torch.float64)
BINS = _GRID.sign() * (_GRID.abs().exp() - 1)


def symlog(x):
    return x.sign() * (1 + x.abs()).log()


def two_hot(y):
    """[..., 255] weights: each bin has a tent that falls to 0 at its neighbours."""
    y, gaps = y.detach().double().clamp(BINS[0], BINS[-1])[..., None], BINS.diff()
    rising = F.pad((y - BINS[:-1]) / gaps, (1, 0), value=1)
    falling = F.pad((BINS[1:] - y) / gaps, (0, 1), value=1)
    return torch.minimum(rising, falling).relu()


def cross_entropy(logits, y):
    return -(two_hot(y) * logits.log_softmax(-1)).sum(-1)


def prediction(logits):
    return (logits.softmax(-1) * BINS).sum(-1).detach()


def norm(w, name, x):
    """RMS normalisation of the last axis, and SiLU."""
    x = x / (x.square().mean(-1, keepdim=True) + 1e-4).sqrt() * w[f"{name}.weight"]
    return x * x.sigmoid()


def hidden(w, name, x, layers):
    for index in range(layers):
        x = norm(w, f"{name}.{2 * index + 1}", linear(w, f"{name}.{2 * index}", x))
    return x


def head(w, name, x, layers):
    return linear(w, f"{name}.{2 * layers}", hidden(w, name, x, layers))


def blocks(w, name, parts):
    """A list of each block's outputs, given one of its inputs."""
    layers = zip(parts, w[f"{name}.weight"], w[f"{name}.bias"], strict=True)
    return [x @ weight + bias for x, weight, bias in layers]


def convolve(w, name, x):
    """Of [N, H, W, C] maps."""
    return F.conv2d(x.movedim(3, 1), w[f"{name}.weight"], w[f"{name}.bias"], padding=2).movedim(
        1, 3
    )


def encode(w, images, vectors):
    parts = [] if vectors is None else [hidden(w, "policy.vector_encoder", symlog(vectors), 3)]
    if images is not None:
        x, name = images - 0.5, "policy.encoder.convolutions"
        for index in (0, 4, 8, 12):
            x = convolve(w, f"{name}.{index}", x)
            x = x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).amax((2, 4))
            x = norm(w, f"{name}.{index + 2}", x)
        parts.append(x.flatten(1))
    return torch.cat(parts, 1)


def decode(w, h, z, side):
    shape = len(h), side // 16, side // 16, -1
    groups = blocks(w, "decoder.from_h", h.chunk(BLOCKS, 1))
    x = torch.cat([group.view(shape) for group in groups], 3)
    x = x + head(w, "decoder.from_z", z, 1).view(shape)
    for index in (0, 2, 4, 6):
        x = norm(w, f"decoder.convolutions.{index}", x)
        x = x.repeat_interleave(2, 1).repeat_interleave(2, 2)
        x = convolve(w, f"decoder.convolutions.{index + 1}", x)
    return x.sigmoid()


def recur(w, h, z, action):
    core, inputs = "policy.rssm.core", (h, z, action.clamp(-1, 1))
    shared = [hidden(w, f"{core}.inputs.{index}", x, 1) for index, x in enumerate(inputs)]
    x = blocks(w, f"{core}.hidden", [torch.cat([part, *shared], 1) for part in h.chunk(BLOCKS, 1)])
    gates = blocks(w, f"{core}.gates", norm(w, f"{core}.norm", torch.cat(x, 1)).chunk(BLOCKS, 1))
    rho, c, u = (torch.cat([block.chunk(3, 1)[k] for block in gates], 1) for k in range(3))
    g = (u - 1).sigmoid()
    return g * (rho.sigmoid() * c).tanh() + (1 - g) * h


def mixed(logits, classes):
    return 0.99 * logits.unflatten(-1, (-1, classes)).softmax(-1) + 0.01 / classes


def pick(probabilities, noise):
    gumbel = -(-noise.take("uniform", probabilities.shape).log()).log()
    index = (probabilities.log() + gumbel).argmax(-1)
    return F.one_hot(index, probabilities.shape[-1]).double()


def divergence(q, p):
    return (q * (q / p).log()).sum((-2, -1))


def actor(w, s, *, continuous):
    outputs = head(w, "policy.actor", s, 3)
    if not continuous:
        return torch.distributions.OneHotCategorical(logits=outputs)
    m, u = outputs.chunk(2, -1)
    normal = torch.distributions.Normal(m.tanh(), 0.1 + 0.9 * (u + 2).sigmoid())
    return torch.distributions.Independent(normal, 1)


def observe(w, rows, h, z, noise):
    """The model's loss terms, the [B, T] divergences, and the [B, T, ...] posterior h and z."""
    (count, length), classes, z = rows["first"].shape, z.shape[2], z.flatten(1)
    actions, images, vectors = rows["actions"], None, rows.get("vectors", rows["frames"])
    if not actions.is_floating_point():
        actions = F.one_hot(actions, w["policy.rssm.core.inputs.2.0.weight"].shape[1])
    if rows["frames"].ndim == 5:
        images, vectors = (
            rows["frames"].double().flatten(0, 1).movedim(1, 3) / 255,
            rows.get("vectors"),
        )
    if vectors is not None:
        vectors = vectors.double().flatten(0, 1)
    embeddings, steps = encode(w, images, vectors).view(count, length, -1), []
    for t in range(length):
        goes_on = ~rows["first"][:, t, None]
        h = recur(w, h * goes_on, z * goes_on, actions[:, t].double() * goes_on)
        q = mixed(head(w, "policy.rssm.posterior", torch.cat([h, embeddings[:, t]], 1), 1), classes)
        z = (pick(q, noise) + (q - q.detach())).flatten(1)
        steps.append((h, z, q))
    h, z, q = (torch.stack(column, 1) for column in zip(*steps, strict=True))
    s, p = torch.cat([h, z], 2), mixed(head(w, "policy.rssm.prior", h, 2), classes)

    c, target = head(w, "continue_head", s, 1)[..., 0].sigmoid(), 1 - rows["terminal"].double()
    terms = {
        "reward": cross_entropy(head(w, "reward_head", s, 1), rows["rewards"]),
        "continue": -GAMMA * target * c.log() - (1 - GAMMA * target) * (1 - c).log(),
        "dynamics": divergence(q.detach(), p).clamp(min=1),
        "representation": 0.1 * divergence(q, p.detach()).clamp(min=1),
    }
    if images is not None:
        decoded = decode(w, h.flatten(0, 1), z.flatten(0, 1), images.shape[1])
        terms["reconstruction"] = (decoded - images).square().sum((1, 2, 3))
    if vectors is not None:
        term, name = (
            ("reconstruction", "decoder") if images is None else ("vector", "vector_decoder")
        )
        terms[term] = (
            (head(w, f"{name}.layers", s.flatten(0, 1), 3) - symlog(vectors)).square().sum(1)
        )
    return terms, divergence(q, p).detach(), (h, z)


@torch.no_grad()
def imagine(w, h, z, noise, *, classes, continuous):
    """The [16, N, ...] states s_0 to s_15, and the [15, N, A] actions between them."""
    states, actions = [torch.cat([h, z], 1)], []
    for _ in range(HORIZON):
        pi = actor(w, states[-1], continuous=continuous)
        if continuous:
            actions.append(pi.mean + pi.stddev * noise.take("normal", pi.mean.shape))
        else:
            actions.append(pick(pi.probs, noise))
        h = recur(w, h, z, actions[-1])
        z = pick(mixed(head(w, "policy.rssm.prior", h, 2), classes), noise).flatten(1)
        states.append(torch.cat([h, z], 1))
    return torch.stack(states), torch.stack(actions)


def percentile(values, share):
    ordered = sorted(values.flatten().tolist())
    index, beyond = divmod(share * (len(ordered) - 1), 1)
    return (1 - beyond) * ordered[int(index)] + beyond * ordered[int(index) + 1]


def critic_loss(w, s, returns):
    logits, slow = head(w, "critic", s, 3), prediction(head(w, "slow_critic", s, 3))
    return cross_entropy(logits, returns) + cross_entropy(logits, slow)


def replayed_returns(rows, imagined):
    """The [B, T − 1] G, from the [B, T] B."""
    returns = imagined.clone()
    for b in range(len(returns)):
        for t in reversed(range(returns.shape[1] - 1)):
            kappa = 0 if rows["last"][b, t + 1] else LAMBDA
            ahead = (1 - kappa) * imagined[b, t + 1] + kappa * returns[b, t + 1]
            returns[b, t] = rows["rewards"][b, t + 1] + GAMMA * ahead * ~rows["terminal"][b, t + 1]
    return returns[:, :-1]


def start(weights, *, low=0, high=0):
    """`low` and `high` are the averages of the returns' percentiles."""
    weights = {name: value for name, value in weights.items() if name != "return_range.span"}
    zeros = {name: torch.zeros_like(value) for name, value in weights.items()}
    return {"weights": weights, "mean": zeros, "square": zeros, "count": 0, "range": (low, high)}


def update(state, rows, stored, noise):
    """The losses, the gradients, and a dict of what was met on the way.

    `stored` holds the h of row 0, and its z as [B, latents, classes].
    """
    w = {name: value.clone().requires_grad_() for name, value in state["weights"].items()}
    rows = {name: column[:, 1:] for name, column in rows.items()}
    classes, continuous = stored[1].shape[2], rows["actions"].is_floating_point()
    terms, kl, (h, z) = observe(w, rows, *stored, noise)

    starts = h.flatten(0, 1), z.flatten(0, 1)
    s, a = imagine(w, *starts, noise, classes=classes, continuous=continuous)
    r, v = prediction(head(w, "reward_head", s, 1)), prediction(head(w, "critic", s, 3))
    c = head(w, "continue_head", s, 1)[..., 0].sigmoid().detach()
    returns = v.clone()
    for t in reversed(range(HORIZON)):
        returns[t] = r[t + 1] + c[t + 1] * ((1 - LAMBDA) * v[t + 1] + LAMBDA * returns[t + 1])
    s, v, returns = s[:HORIZON], v[:HORIZON], returns[:HORIZON]
    weights = torch.stack([c[: t + 1].prod(0) for t in range(HORIZON)])
    low, high = (
        0.99 * old + 0.01 * percentile(returns, share)
        for old, share in zip(state["range"], (0.05, 0.95), strict=True)
    )
    pi, advantages = actor(w, s, continuous=continuous), (returns - v) / max(1, high - low)
    terms["actor"] = -weights * (pi.log_prob(a) * advantages + 3e-4 * pi.entropy())
    terms["critic"] = weights * critic_loss(w, s, returns)
    targets = replayed_returns(rows, returns[0].view(h.shape[:2]))
    on_replay = critic_loss(w, torch.cat([h, z], 2)[:, :-1], targets)
    terms["replay_critic"] = 0.3 * ~rows["last"][:, :-1] * on_replay

    losses = {name: term.mean() for name, term in terms.items()}
    losses["total"] = sum(losses.values())
    names = [name for name in w if not name.startswith("slow_critic")]
    found = torch.autograd.grad(losses["total"], [w[name] for name in names])
    met = {"kl": kl, "h": h.detach(), "z": z.detach(), "actions": a, "range": (low, high)}
    losses = {name: loss.item() for name, loss in losses.items()}
    return losses, dict(zip(names, found, strict=True)), met


def step(state, gradients, *, rate=RATE, warmup=WARMUP):
    """The state after LaProp's step, and the slow critic's move."""
    weights, means, squares, count = dict(state["weights"]), {}, {}, state["count"] + 1
    rate *= min(1, state["count"] / warmup) if warmup else 1
    for name, gradient in gradients.items():
        limit = 0.3 * max(weights[name].norm(), 1e-3)
        if gradient.norm() > limit:
            gradient = gradient * limit / gradient.norm()
        squares[name] = BETA2 * state["square"][name] + (1 - BETA2) * gradient**2
        scaled = gradient / ((squares[name] / (1 - BETA2**count)).sqrt() + 1e-20)
        means[name] = BETA1 * state["mean"][name] + (1 - BETA1) * scaled
        weights[name] = weights[name] - rate * means[name] / (1 - BETA1**count)
    for name in (name for name in gradients if name.startswith("critic")):
        slow = weights[f"slow_{name}"]
        weights[f"slow_{name}"] = (1 - SLOW_RATE) * slow + SLOW_RATE * weights[name]
    return state | {"weights": weights, "mean": means, "square": squares, "count": count}


def weight_count(h, width, classes, depth, actions):
    """The trained numbers of an agent with 64×64 RGB frames and discrete actions."""

    def layers(*sizes, taps=1):
        return sum(taps * inputs * outputs + 2 * outputs for inputs, outputs in pairwise(sizes))

    def headed(*sizes, taps=1):
        return layers(*sizes, taps=taps) - sizes[-1]  # the output has no norm

    z, cells = 32 * classes, math.prod((4, 4, 4 * depth))
    parts = [
        layers(3, 2 * depth, 3 * depth, 4 * depth, 4 * depth, taps=25),
        *(layers(size, width) for size in (h, z, actions)),
        layers(h // BLOCKS + 3 * width, h) + headed(h // BLOCKS, 3 * h),
        headed(h, width, width, z) + headed(h + cells, width, z),
        headed(h // BLOCKS, cells) + headed(z, 2 * width, cells) + 4 * depth,
        headed(4 * depth, 4 * depth, 3 * depth, 2 * depth, 3, taps=25),
        *(headed(h + z, width, outputs) for outputs in (255, 1)),
        *(headed(h + z, width, width, width, outputs) for outputs in (actions, 255)),
    ]
    return sum(parts)
