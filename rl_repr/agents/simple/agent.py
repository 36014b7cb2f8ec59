"""SimPLe's updates (Algorithm 1 of its paper)."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from rl_repr.agents.on_policy import Rollouts
from rl_repr.agents.ppo.agent import PPO, Seen, Situations
from rl_repr.agents.reward_scale import RewardScale
from rl_repr.agents.simple import losses
from rl_repr.agents.simple.config import MODEL, SimPLeConfig
from rl_repr.agents.simple.model import VideoModel
from rl_repr.agents.simple.policy import SimPLePolicy
from rl_repr.agents.simple.simulation import Outcome, memory_of, simulate
from rl_repr.compute import shares
from rl_repr.compute.acceleration import recordable
from rl_repr.compute.mps import to_device
from rl_repr.compute.optimization import descend
from rl_repr.compute.optimizers import Adafactor
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Rollout, Windows
from rl_repr.networks.augment import centre
from rl_repr.networks.distributions import Distribution
from rl_repr.networks.layers import to_unit_range
from rl_repr.objectives.combined import Metrics
from rl_repr.objectives.host import action_vectors

_ADAM_BETAS = (0.85, 0.997)


class SimPLe(PPO):
    """Its phases train the model and then PPO inside it. Its rounds are PPO's on the real steps."""

    Config = SimPLeConfig
    Policy = SimPLePolicy

    annealed: Tensor

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        config = self.config
        for group in self.optimizer.param_groups:
            group["betas"] = _ADAM_BETAS
        self.model = VideoModel(config, spec)
        self.model_scale = RewardScale(measured=config.scale_rewards and not config.reward_signs)
        self.register_buffer("annealed", torch.zeros(1))  # the model's updates so far
        to_device(self, device)
        self.model_optimizer = Adafactor(
            self.model.parameters(),
            learning_rate=config.model_learning_rate,
            warmup=config.model_warmup_updates,
        )

    def pretrain(self, phase: str, replay: Rollouts, updates: int) -> Iterator[Metrics]:
        if phase == MODEL:
            for _ in range(updates):
                windows = replay.windows(self.config.window_spec(self.run))
                with shares.splitting(len(windows.first)):
                    metrics = self.update_model(shares.own(windows))
                yield metrics
            return
        latest = replay.recent(self.config.cycle_steps // self.run.envs)
        for _ in range(updates):
            rollout = self.simulate(latest)
            yield {"simulated_reward": rollout.rewards.mean()}
            yield from self.learn(rollout)

    @recordable
    def update_model(self, windows: Windows[Tensor]) -> Metrics:
        if self.model_scale.measured:
            self.model_scale.measure(windows.rewards)
        loss, metrics = self.model_loss(windows)
        descend(self.model_optimizer, loss, max_norm=1)
        self.annealed.add_(1).clamp_(max=self.config.annealing_updates)
        return metrics

    def model_loss(self, windows: Windows[Tensor]) -> tuple[Tensor, Metrics]:
        """The scalar to minimise, and its terms. After the context, it may see its own frames."""
        config, model, context = self.config, self.model, self.run.env.frame_stack
        progress = self.annealed / config.annealing_updates
        actions = action_vectors(windows.actions, self.spec)
        rewards = windows.rewards / self.model_scale.divisor
        frames, memory, steps = windows.frames[:, 0], model.blank_memory(actions), []
        for row in range(1, actions.shape[1]):
            truth, goes_on = windows.frames[:, row], ~windows.first[:, row, None, None, None]
            with self.autocast():
                predicted = model(memory, frames, actions[:, row], (truth, progress))
                memory = model.remember(memory, frames) * goes_on
            floor, ended = config.pixel_loss_floor, windows.terminal[:, row].float()
            steps.append(
                (
                    losses.clipped_pixel_loss(logits=predicted.pixels, frames=truth, floor=floor),
                    losses.reward_loss(outputs=predicted.rewards, rewards=rewards[:, row]),
                    F.binary_cross_entropy_with_logits(predicted.ends, ended, reduction="none"),
                    predicted.bits_loss,
                )
            )
            frames = truth
            if context <= row < actions.shape[1] - 1:
                chance = shares.drawn(torch.rand, *goes_on.shape, device=self.device)
                own = goes_on & (chance < progress)
                frames = torch.where(own, predicted.frames(), truth)

        pixels, reward, end, bits = (torch.stack(x, dim=1) for x in zip(*steps, strict=True))
        valid = ~windows.first[:, 1:]
        targets = valid & (torch.arange(1, actions.shape[1], device=self.device) >= context)
        # Early in an episode, a short context is all that there is.
        informed = targets | (valid & (windows.first.cumsum(dim=1)[:, :-1] > 0))
        terms = {
            "pixel_loss": losses.mean_where(pixels, targets),
            "context_loss": losses.mean_where(pixels, valid & ~targets),
            "reward_loss": losses.mean_where(reward, informed),
            "bits_loss": losses.mean_where(bits, valid),
        }
        if config.predicts_ends:
            terms["end_loss"] = losses.mean_where(end, informed)
        terms["loss"] = torch.stack(list(terms.values())).sum()
        return terms["loss"], {name: term.detach() for name, term in terms.items()}

    @torch.no_grad()
    def simulate(self, real: Rollout[Tensor]) -> Rollout[Tensor]:
        """Let the policy play in the model, from some of those real steps."""

        def judge(frames: Tensor, histories: Tensor) -> tuple[Distribution, Tensor]:
            distribution, values = self.evaluate(Seen(frames), Situations(histories))
            return distribution, values * self.policy.scale.unit

        sizes = {"envs": self.config.simulated_envs, "steps": self.config.simulated_steps}
        step = partial(shares.in_shares, self.imagine)
        rollout = simulate(self.model.eval(), real, **sizes, judge=judge, step=step)
        self.model.train()  # as it was when its update was recorded
        return rollout

    def imagine(self, memory: Tensor, frames: Tensor, actions: Tensor) -> Outcome:
        """One step. The bits and the end are sampled, and each pixel takes its likeliest value."""
        with self.autocast():
            predicted = self.model(memory, frames, action_vectors(actions, self.spec))
        rewards = losses.predicted_rewards(predicted.rewards) * self.model_scale.unit
        chance = shares.drawn_like(torch.rand_like, rewards)
        ends = chance < self.config.predicts_ends * predicted.ends.sigmoid()
        return Outcome(predicted.frames(), rewards, ends)

    def predict_frames(self, seen: Windows[Tensor], actions: Tensor) -> Tensor:
        self.model.eval()
        context = seen.map(lambda column: column[:, -self.run.env.frame_stack :])
        memory = memory_of(self.model, context.frames, ~context.first[:, 1:])
        frames = [context.frames[:, -1]]
        for action in actions.unbind(1):
            frames.append(self.imagine(memory, frames[-1], action).frames)
            memory = self.model.remember(memory, frames[-2])
        return centre(to_unit_range(torch.stack(frames[1:], dim=1)), self.run.augmentation)
