"""One whole update of DrQ-v2 in float64, written from its description alone.

Weights are a dict of "<layer>.weight" and "<layer>.bias", with latents flattened in (channel, h, w)
order. A batch is a list of samples, each a dict of `stacks` (s_t, s_t+1, ...), `actions`, `rewards`
and `terminal`. Its lists stop where the episode does; `terminal` says that this end is a true one.
The authors never sample a short return; here it is cut, and bootstraps unless it is terminal.
"""

import torch
import torch.nn.functional as F

RATE, BETA1, BETA2, EPSILON, TAU = 1e-4, 0.9, 0.999, 1e-8, 0.01
N, DISCOUNT, NOISE_CLIP, BOUND = 3, 0.99, 0.3, 1 - 1e-6


def noise_scale(steps, span=100_000):
    return 1 - 0.9 * min(steps / span, 1)


def shift(stack, top, left):
    side = stack.shape[-1]
    padded = F.pad(stack.double(), (4, 4, 4, 4), mode="replicate")
    return padded[:, top : top + side, left : left + side]


def encode(w, stacks, corners):
    x = torch.stack([shift(s, *corner) for s, corner in zip(stacks, corners, strict=True)])
    x = x / 255 - 0.5
    for index, stride in enumerate((2, 1, 1, 1)):
        x = F.conv2d(x, w[f"encoder.{index}.weight"], w[f"encoder.{index}.bias"], stride).relu()
    return x.flatten(1)


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def trunk(w, name, features):
    x = linear(w, f"{name}.trunk", features)
    x = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
    return (x * w[f"{name}.norm.weight"] + w[f"{name}.norm.bias"]).tanh()


def mlp(w, name, x):
    return linear(w, f"{name}.2", linear(w, f"{name}.1", linear(w, f"{name}.0", x).relu()).relu())


def noisy_action(w, features, noise, scale):
    """The action, and what it was before the clamp."""
    mean = mlp(w, "actor.policy", trunk(w, "actor", features)).tanh()
    free = mean + (scale * noise).clamp(-NOISE_CLIP, NOISE_CLIP)
    return free + (free.clamp(-BOUND, BOUND) - free).detach(), free.detach()


def values(w, features, actions):
    x = torch.cat([trunk(w, "critic", features), actions], 1)
    return mlp(w, "critic.q0", x)[:, 0], mlp(w, "critic.q1", x)[:, 0]


def start(online, target):
    zeros = {name: torch.zeros_like(value) for name, value in online.items()}
    return {"online": online, "target": target, "mean": zeros, "square": zeros, "count": 0}


def gradients_of(loss, w, parts):
    names = [name for name in w if name.startswith(parts)]
    return dict(zip(names, torch.autograd.grad(loss, [w[name] for name in names]), strict=True))


def step(state, gradients):
    """The state after Adam's step on the weights that have a gradient, and the target's move."""
    online, means, squares = (dict(state[key]) for key in ("online", "mean", "square"))
    count = state["count"] + 1
    for name, gradient in gradients.items():
        mean = means[name] = BETA1 * means[name] + (1 - BETA1) * gradient
        square = squares[name] = BETA2 * squares[name] + (1 - BETA2) * gradient**2
        adam = mean / (1 - BETA1**count) / ((square / (1 - BETA2**count)).sqrt() + EPSILON)
        online[name] = online[name] - RATE * adam
    target = {name: (1 - TAU) * old + TAU * online[name] for name, old in state["target"].items()}
    return {"online": online, "target": target, "mean": means, "square": squares, "count": count}


def update(state, batch, corners, noises, scale):
    """The next state, the losses, and the gradients.

    `corners` holds the shifts of s_t and of s_t+n; `noises`, the target's and the actor's N(0, 1).
    """
    w = {name: value.clone().requires_grad_() for name, value in state["online"].items()}
    returns, discounts, later = [], [], []
    for sample in batch:
        steps = min(N, len(sample["rewards"]))
        ended = sample["terminal"] and steps == len(sample["rewards"])
        returns.append(sum(DISCOUNT**k * sample["rewards"][k] for k in range(steps)))
        discounts.append(0.0 if ended else DISCOUNT**steps)
        later.append(sample["stacks"][steps])
    features = encode(w, [sample["stacks"][0] for sample in batch], corners[0])
    with torch.no_grad():
        ahead = encode(w, later, corners[1])
        action, _ = noisy_action(w, ahead, noises[0], scale)
        best = torch.minimum(*values(state["target"], ahead, action))
        wanted = best.new_tensor(returns) + best.new_tensor(discounts) * best
    taken = torch.stack([sample["actions"][0] for sample in batch]).double()
    critic_loss = sum((q - wanted).square().mean() for q in values(w, features, taken))
    gradients = gradients_of(critic_loss, w, ("encoder", "critic"))

    updated = step(state, gradients)["online"]
    action, free = noisy_action(w, features.detach(), noises[1], scale)
    actor_loss = -torch.minimum(*values(updated, features.detach(), action)).mean()
    gradients |= gradients_of(actor_loss, w, "actor")
    losses = {"critic": critic_loss.item(), "actor": actor_loss.item(), "unclamped": free}
    return step(state, gradients), losses, gradients
