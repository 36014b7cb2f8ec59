"""PSRL on Rainbow, transcribed slowly from its definition in docs/explanation/psrl.md.

Everything is float64 and NCHW, with loops over frames, flows, offsets and cells. Nothing is
imported from the product: the oracle gets its parameters by name and its random draws as numbers.
Frames and their latents are lists of [B, channels, h, w] tensors, oldest first.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F


@dataclass(frozen=True)
class Augmentation:
    """One stack's draw: pixel (y, x) is read from (y + dy, x + dx), then multiplied by `gain`."""

    dy: int
    dx: int
    gain: float


@dataclass(frozen=True)
class Draws:
    """The randomness of one update.

    Attributes:
        clip, target, bootstrap: An `Augmentation` for each sample. Only P has a `target`.
        online, evaluator, chooser: For each pass through the Q head, by layer name, the standard
            normal vectors of the layer's inputs and of its outputs.
    """

    clip: list
    bootstrap: list
    online: dict
    evaluator: dict
    chooser: dict
    target: list | None = None


def shift(image, dy, dx):
    """A crop of [..., H, W] after replicate padding."""
    height, width = image.shape[-2:]
    rows = [min(max(y + dy, 0), height - 1) for y in range(height)]
    columns = [min(max(x + dx, 0), width - 1) for x in range(width)]
    return image[..., rows, :][..., columns]


def augment(stacks, draws):
    """From [B, F, C, H, W] bytes: the shifted frames, and those with their intensity changed."""
    shifted, brightened = [], []
    for i in range(stacks.shape[1]):
        frames = [shift(stacks[b, i].double() / 255, d.dy, d.dx) for b, d in enumerate(draws)]
        shifted.append(torch.stack(frames))
        brightened.append(torch.stack([f * d.gain for f, d in zip(frames, draws, strict=True)]))
    return shifted, brightened


def by_cell(height, width, value):
    """[B, channels, h, w] from `value(y, x)`, which gives one cell's [B, channels]."""
    rows = [torch.stack([value(y, x) for x in range(width)], dim=2) for y in range(height)]
    return torch.stack(rows, dim=2)


def shrink(frame):
    """The means of 6×6 windows, two pixels apart. Window i is centred on pixel 2.5 + 2i."""
    side = (frame.shape[2] - 6) // 2 + 1
    taps = [frame[:, :, y::2, x::2][:, :, :side, :side] for y in range(6) for x in range(6)]
    return sum(taps) / 36


def read_at(flow, places):
    """The flow at these pixels of each axis. Vector j stands at pixel 1.5 + 4j."""
    for axis in (2, 3):
        lines, last = [], flow.shape[axis] - 1
        for place in places:
            at = min(max((place - 1.5) / 4, 0), last)
            low = min(math.floor(at), last - 1)
            lines.append(
                flow.select(axis, low) * (low + 1 - at) + flow.select(axis, low + 1) * (at - low)
            )
        flow = torch.stack(lines, dim=axis)
    return flow


def unpool(maps, height, width):
    """Each fine cell copies the coarse cell that holds its centre."""

    def nearest(y, x):
        row = (2 * y + 1) * maps.shape[2] // (2 * height)
        column = (2 * x + 1) * maps.shape[3] // (2 * width)
        return maps[:, :, row, column]

    return by_cell(height, width, nearest)


def warp(source, flow):
    """Each cell is the sum of all the source's, weighed by a tent around the flow's tip."""
    height, width = source.shape[2:]
    rows, columns = torch.arange(height), torch.arange(width)

    def tents(at, cells):
        low = at.detach().floor().clamp(max=len(cells) - 2)[..., None]
        share = at[..., None] - low
        return (cells == low) * (1 - share) + (cells == low + 1) * share

    across = tents((columns + flow[:, 0]).clamp(0, width - 1), columns)
    down = tents((rows[:, None] + flow[:, 1]).clamp(0, height - 1), rows)
    return torch.einsum("bcij,byxi,byxj->bcyx", source, down, across)


def correlate(a, b, radius):
    mean = torch.cat([a, b], dim=2).mean(dim=(2, 3), keepdim=True)
    a, b = a - mean, b - mean
    a = a / torch.sqrt((a**2).sum(dim=1, keepdim=True) + 1e-8)
    b = b / torch.sqrt((b**2).sum(dim=1, keepdim=True) + 1e-8)
    return products(a, b, radius) - products(b, a, radius)


def products(a, b, radius):
    """Eq. 1."""
    height, width = a.shape[2:]
    padded = F.pad(b, [radius] * 4)
    planes = []
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            top, left = radius + dy, radius + dx
            planes.append((a * padded[:, :, top : top + height, left : left + width]).sum(dim=1))
    return torch.stack(planes, dim=1)


def smoothness(flow):
    horizontal = torch.sqrt((flow[:, :, :, 1:] - flow[:, :, :, :-1]) ** 2 + 1e-6)
    vertical = torch.sqrt((flow[:, :, 1:] - flow[:, :, :-1]) ** 2 + 1e-6)
    total = horizontal.sum(dim=(1, 2, 3)) + vertical.sum(dim=(1, 2, 3))
    return total / (horizontal[0].numel() + vertical[0].numel())


def mean_distance(a, b):
    return torch.stack([(x - y).abs().mean() for x, y in zip(a, b, strict=True)])


def cosine(a, b):
    return torch.stack([x @ y / (x.norm() * y.norm()) for x, y in zip(a, b, strict=True)])


def rescale(latents):
    return torch.stack([(z - z.min()) / (z.max() - z.min() + 1e-5) for z in latents])


class Oracle:
    """The loss of the `psrl` recipe. `parameters` holds float64 copies, which gather gradients."""

    discount = 0.99
    support = tuple(-10 + 0.4 * atom for atom in range(51))

    def __init__(
        self,
        parameters,
        *,
        terms,
        radius=3,
        correspondence_weight=2,
        still_weight=0.03,
        spill_weight=0.3,
        smoothness_weight=0.01,
        similarity_weight=5,
        distance_weight=1,
    ):
        self.parameters = {
            name: value.detach().double().contiguous().requires_grad_()
            for name, value in parameters
        }
        self.terms = terms.split("+")
        self.radius = radius
        self.correspondence_weight = correspondence_weight
        self.still_weight = still_weight
        self.spill_weight = spill_weight
        self.smoothness_weight = smoothness_weight
        self.similarity_weight, self.distance_weight = similarity_weight, distance_weight

    def layer(self, name):
        return self.parameters[f"{name}.weight"], self.parameters.get(f"{name}.bias")

    def convolve(self, name, maps, stride=1, padding=0):
        return F.conv2d(maps, *self.layer(name), stride=stride, padding=padding)

    def encode(self, frame):
        for index, stride in ((0, 4), (2, 2), (4, 1)):
            frame = self.convolve(f"policy.encoder.convolutions.{index}", frame, stride).relu()
        return frame

    def fuse(self, latents):
        return rescale(self.convolve("policy.encoder.fusion", torch.cat(latents, dim=1)).relu())

    def flow(self, a, b):
        """C(a, b), in pixels."""
        network = "objectives.psrl.flow"
        maps = [4 * correlate(a, b, self.radius)]
        for stage in range(3):
            maps.append(self.convolve(f"{network}.contract.{stage}", maps[-1], 2, 1).relu())
        features = maps[3]
        for stage in range(3):
            finer = maps[2 - stage]
            coarse_flow = self.convolve(f"{network}.coarse_flows.{stage}", features, padding=1)
            size = finer.shape[2:]
            inputs = torch.cat([unpool(features, *size), unpool(coarse_flow, *size), finer], dim=1)
            features = self.convolve(f"{network}.refine.{stage}", inputs, padding=1).relu()
        # A cell sees 36 pixels, or 9 vectors, and the next begins 8 pixels, or 2 vectors, on.
        kernel, cells, flow = self.parameters[f"{network}.output.weight"], features.shape[2], 0
        for y in range(cells):
            for x in range(cells):
                patch = torch.einsum("bd,dcij->bcij", features[:, :, y, x], kernel)
                margins = 2 * x, 2 * (cells - 1 - x), 2 * y, 2 * (cells - 1 - y)
                flow = flow + F.pad(patch, margins)
        return 8 * flow

    def correspondence(self, matches, kept):
        """L_c and its terms, from each flow with the frames that it leads from and into."""
        sums = dict.fromkeys(("warped", "unwarped", "still", "spill", "smoothness"), 0)
        for number, (a, b, flow) in enumerate(matches):
            if number == len(matches) - 1:
                external = {"ratio": sums["warped"].sum() / sums["unwarped"].sum()}
            counted = kept & a.flatten(1).any(dim=1) & b.flatten(1).any(dim=1)
            a, b = shrink(a), shrink(b)
            halved = read_at(flow, [2.5 + 2 * i for i in range(a.shape[2])]) / 2
            unwarped, warped = (a - b).abs().mean(dim=1), (a - warp(b, halved)).abs().mean(dim=1)
            changed = unwarped > 1e-3
            maps = {"warped": warped * changed, "unwarped": unwarped * changed}
            maps |= {"still": warped * ~changed, "spill": halved.abs().sum(dim=1) * ~changed}
            for name, values in maps.items():
                sums[name] = sums[name] + counted * values.mean(dim=(1, 2)) / len(matches)
            sums["smoothness"] = sums["smoothness"] + smoothness(flow) / len(matches)
        change = max(sums["unwarped"][kept].mean(), 1e-4)
        photometric = (sums["warped"] + self.still_weight * sums["still"]) / change
        regularisers = (
            self.spill_weight * sums["spill"] + self.smoothness_weight * sums["smoothness"]
        )
        parts = {
            "photometric": photometric,
            "spill": sums["spill"],
            "smoothness": sums["smoothness"],
        }
        return self.correspondence_weight * (photometric + regularisers), parts | external

    def transition(self, latent, actions):
        """G(latent, actions)."""
        layers = "objectives.psrl.transition.layers"
        batch, depth, height, width = latent.shape
        action_count = self.layer(f"{layers}.0")[0].shape[1] - depth
        planes = torch.zeros(batch, action_count, height, width, dtype=torch.float64)
        for b, action in enumerate(actions):
            planes[b, action] = 1
        hidden = self.convolve(f"{layers}.0", torch.cat([latent, planes], dim=1), padding=1).relu()
        scale, offset = self.layer(f"{layers}.2")
        channels = []
        for channel in range(depth):
            centred = hidden[:, channel] - hidden[:, channel].mean()
            standard = centred / torch.sqrt((centred**2).mean() + 1e-5)
            channels.append(standard * scale[channel] + offset[channel])
        return rescale(self.convolve(f"{layers}.3", torch.stack(channels, dim=1), padding=1).relu())

    def dense(self, name, inputs, noise=None):
        """A layer of the Q head, on [B, features] or on a [B, d, h, w] latent."""
        weight, bias = self.layer(f"policy.head.{name}")
        if noise is not None:
            into, out = (normal.double().sign() * normal.abs().sqrt() for normal in noise[name])
            weight = weight + self.parameters[f"policy.head.{name}.weight_sigma"] * out.outer(into)
            bias = bias + self.parameters[f"policy.head.{name}.bias_sigma"] * out
        if inputs.dim() == 2:
            return inputs @ weight.T + bias
        _, depth, height, width = inputs.shape
        return torch.einsum("bdyx,oyxd->bo", inputs, weight.view(-1, height, width, depth)) + bias

    def project(self, latent):
        """ψ(latent)."""
        return torch.cat([self.dense(f"{s}.hidden", latent) for s in ("value", "advantage")], dim=1)

    def probabilities(self, latent, noise):
        """[B, actions, atoms]."""
        value, advantage = (
            self.dense(f"{s}.output", self.dense(f"{s}.hidden", latent, noise).relu(), noise)
            for s in ("value", "advantage")
        )
        advantage = advantage.view(len(latent), -1, len(self.support))
        return (value[:, None] + advantage - advantage.mean(dim=1, keepdim=True)).softmax(dim=2)

    @torch.no_grad()
    def rl_target(self, clips, draws):
        """[B, atoms] the double-Q, n-step C51 target."""
        _, frames = augment(clips.bootstrap, draws.bootstrap)
        latent = self.fuse([self.encode(frame) for frame in frames])
        support = torch.tensor(self.support, dtype=torch.float64)
        best = (self.probabilities(latent, draws.chooser) @ support).argmax(dim=1)
        following = self.probabilities(latent, draws.evaluator)
        target = torch.zeros(len(latent), len(support), dtype=torch.float64)
        for b in range(len(latent)):
            total, factor = 0.0, 1.0
            for k in range(int(clips.valid[b].sum())):
                total += factor * min(max(float(clips.rewards[b, k]), -1), 1)
                factor *= 0 if clips.terminal[b, k] else self.discount
            for atom, value in enumerate(self.support):
                position = (min(max(total + factor * value, -10), 10) + 10) / 0.4
                below = min(math.floor(position), len(support) - 2)
                target[b, below] += following[b, best[b], atom] * (below + 1 - position)
                target[b, below + 1] += following[b, best[b], atom] * (position - below)
        return target

    def loss(self, clips, weights, draws):
        """The scalar to minimise, and each of its terms as [B] values before mask and weights."""
        count = clips.frames.shape[1] - 1
        query_frames, inputs = augment(clips.frames[:, :-1], draws.clip)
        z = [self.encode(frame) for frame in inputs]
        fused = self.fuse(z)
        with torch.no_grad():
            # Element i of these lists is frame i + 1 of the clip.
            next_frames, inputs = augment(clips.frames[:, 1:], draws.clip)
            next_z = [self.encode(frame) for frame in inputs]
            next_fused = self.fuse(next_z)
            targets = {"transform": next_fused}
            if "P" in self.terms:
                _, inputs = augment(clips.frames[:, 1:], draws.target)
                targets["prediction"] = self.fuse([self.encode(frame) for frame in inputs])
            projections = {name: self.project(latent) for name, latent in targets.items()}

        actions = clips.actions[:, 0].tolist()
        predicted, target = self.probabilities(fused, draws.online), self.rl_target(clips, draws)
        taken = torch.stack([predicted[b, action] for b, action in enumerate(actions)])
        parts = {"rl": -(target * taken.log()).sum(dim=1)}
        parts["priority"] = torch.xlogy(target, target / taken).sum(dim=1)

        auxiliary, estimates = 0, {}
        if "C" in self.terms:
            external = [self.flow(next_z[i], z[i]) for i in range(count)]
            matches = [(next_frames[i], query_frames[i], external[i]) for i in range(count)]
            matches.append((query_frames[0], query_frames[-1], self.flow(z[0], z[-1])))
            auxiliary, terms = self.correspondence(matches, kept=~clips.terminal[:, 0])
            parts |= terms | {"flows": torch.stack([flow for _, _, flow in matches], dim=1)}
        if "T" in self.terms:
            centres = [17.5 + 8 * i for i in range(fused.shape[2])]
            warped = [warp(z[i], read_at(external[i], centres) / 8) for i in range(count)]
            estimates["transform"] = self.fuse(warped)
        if "P" in self.terms:
            estimates["prediction"] = self.transition(fused, actions)
        for name, estimate in estimates.items():
            weight, bias = self.layer("objectives.psrl.predictor")
            similarity = cosine(self.project(estimate) @ weight.T + bias, projections[name])
            distance = mean_distance(estimate, targets[name])
            parts |= {f"{name}_cosine": -similarity, f"{name}_l1": distance}
            auxiliary = auxiliary + self.similarity_weight * (
                self.distance_weight * distance - similarity
            )
        parts["auxiliary"] = auxiliary

        total = 0
        for b, weight in enumerate(weights.tolist()):
            total = total + weight * parts["rl"][b]
            if not clips.terminal[b, 0]:
                total = total + weight * auxiliary[b]
        return total / len(weights), parts
