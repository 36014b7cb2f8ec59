"""One whole update of BBF or SR-SPR in float64, written from their description alone.

Weights are a dict of "<layer>.weight" and "<layer>.bias", with latents flattened in (channel, h, w)
order. A batch is a list of samples, each a dict of `stacks` (s_t, s_t+1, ...), `actions`, `rewards`
and `terminal`. Its lists stop where the episode does; `terminal` says that this end is a true one.
"""

import torch
import torch.nn.functional as F

ATOMS, LOW, HIGH = 51, -10.0, 10.0
SUPPORT = torch.linspace(LOW, HIGH, ATOMS, dtype=torch.float64)
JUMPS, SPR_WEIGHT = 5, 5.0
RATE, BETA1, BETA2, EPSILON, TAU = 1e-4, 0.9, 0.999, 1.5e-4, 0.005


def annealed(updates_since_reset):
    """BBF's n and discount."""
    f = min(updates_since_reset / 10_000, 1)
    return round(10 * 0.3**f), 1 - 0.03 * 0.1**f


def augment(stack, top, left, gain):
    side = stack.shape[-1]
    padded = F.pad(stack.double()[None] / 255, (4, 4, 4, 4), mode="replicate")
    return gain * padded[..., top : top + side, left : left + side]


def pad_same(x, kernel, stride, value=0.0):
    """Pad so that the output's side is ceil(side / stride); an odd cell goes after."""
    side = x.shape[-1]
    total = (-(-side // stride) - 1) * stride + kernel - side
    return F.pad(x, (total // 2, total - total // 2) * 2, value=value)


def conv(w, name, x, stride=1):
    kernel = w[f"{name}.weight"]
    return F.conv2d(pad_same(x, kernel.shape[-1], stride), kernel, w[f"{name}.bias"], stride)


def linear(w, name, x):
    return w[f"{name}.weight"] @ x + w[f"{name}.bias"]


def impala(w, x):
    for stage in ("stage0", "stage1", "stage2"):
        x = F.max_pool2d(pad_same(conv(w, stage, x), 3, 2, -torch.inf), 3, 2)
        for block in (f"{stage}.block0", f"{stage}.block1"):
            x = x + conv(w, f"{block}.second", conv(w, f"{block}.first", x.relu()).relu())
    return x.relu()


def nature(w, x):
    for index, stride in enumerate((4, 2, 1)):
        x = conv(w, f"conv{index}", x, stride).relu()
    return x


def renormalise(z):
    return (z - z.min()) / (z.max() - z.min() + 1e-5)


def project(w, z):
    return linear(w, "projection", z.flatten())


def logits(w, z):
    hidden = project(w, z).relu()
    advantage = linear(w, "advantage", hidden).reshape(-1, ATOMS)
    return linear(w, "value", hidden) + advantage - advantage.mean(0)


def transition(w, z, action):
    planes = z.new_zeros(1, len(w["advantage.bias"]) // ATOMS, *z.shape[2:])
    planes[0, action] = 1
    hidden = conv(w, "transition0", torch.cat([z, planes], 1)).relu()
    return renormalise(conv(w, "transition1", hidden).relu())


def onto_support(probabilities, reward, discount):
    result = [0.0] * ATOMS
    for atom, probability in zip(SUPPORT.tolist(), probabilities.tolist(), strict=True):
        moved = min(max(reward + discount * atom, LOW), HIGH)
        position = (moved - LOW) / (HIGH - LOW) * (ATOMS - 1)
        below = min(int(position), ATOMS - 2)
        result[below] += probability * (below + 1 - position)
        result[below + 1] += probability * (position - below)
    return torch.tensor(result, dtype=torch.float64)


def sample_losses(online, target, sample, draws, encoder, n, discount):
    """`draws` holds a (top, left, gain) for s_t ... s_t+5, then one for the bootstrap stack."""
    stacks, actions, rewards = sample["stacks"], sample["actions"], sample["rewards"]

    def encode(w, step, draw):
        return renormalise(encoder(w, augment(stacks[step], *draw)))

    steps = min(n, len(rewards))
    reward = sum(discount**k * min(max(rewards[k], -1), 1) for k in range(steps))
    ended = sample["terminal"] and steps == len(rewards)
    with torch.no_grad():
        best = (logits(online, encode(online, steps, draws[-1])).softmax(1) @ SUPPORT).argmax()
        ahead = logits(target, encode(target, steps, draws[-1]))[best].softmax(0)
    wanted = onto_support(ahead, reward, 0.0 if ended else discount**steps)
    z = encode(online, 0, draws[0])
    c51 = -(wanted * logits(online, z)[actions[0]].log_softmax(0)).sum()

    spr = c51.new_zeros(())
    known = len(actions) - sample["terminal"]  # what a terminal step leads to is past the terminal
    for k in range(1, min(JUMPS, known) + 1):
        z = transition(online, z, actions[k - 1])
        guess = linear(online, "predictor", project(online, z))
        goal = project(target, encode(target, k, draws[k]))
        spr = spr + (guess / guess.norm() - goal / goal.norm()).square().sum() / JUMPS
    return torch.stack([c51, spr])


def start(online, target):
    zeros = {name: torch.zeros_like(value) for name, value in online.items()}
    return {"online": online, "target": target, "mean": zeros, "square": zeros, "count": 0}


def step(state, gradients, decay):
    """The state after AdamW's step and the target's move."""
    count = state["count"] + 1
    after = {"online": {}, "target": {}, "mean": {}, "square": {}, "count": count}
    for name, old in state["online"].items():
        mean = BETA1 * state["mean"][name] + (1 - BETA1) * gradients[name]
        square = BETA2 * state["square"][name] + (1 - BETA2) * gradients[name] ** 2
        adam = mean / (1 - BETA1**count) / ((square / (1 - BETA2**count)).sqrt() + EPSILON)
        new = old - RATE * (adam + (decay * old if name.endswith(".weight") else 0))
        after["mean"][name], after["square"][name], after["online"][name] = mean, square, new
        after["target"][name] = (1 - TAU) * state["target"][name] + TAU * new
    return after


def update(state, batch, weights, draws, *, encoder, n, discount, decay):
    """The next state, the losses, and the gradients."""
    online = {name: value.clone().requires_grad_() for name, value in state["online"].items()}
    c51, spr = torch.stack(
        [
            sample_losses(online, state["target"], sample, own, encoder, n, discount)
            for sample, own in zip(batch, draws, strict=True)
        ]
    ).T
    total = (weights * (c51 + SPR_WEIGHT * spr)).mean()
    total.backward()
    gradients = {name: value.grad for name, value in online.items()}
    losses = {"c51": c51.detach(), "spr": SPR_WEIGHT * spr.detach(), "total": total.item()}
    return step(state, gradients, decay), losses, gradients
