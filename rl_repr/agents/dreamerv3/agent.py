"""DreamerV3's update. One optimiser takes one step on the sum of all its losses."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rl_repr.agents.dreamerv3.config import DreamerV3Config
from rl_repr.agents.dreamerv3.losses import ReturnRange, kl_losses, replay_returns
from rl_repr.agents.dreamerv3.networks import DenseDecoder, ImageDecoder, perceptron
from rl_repr.agents.dreamerv3.policy import DreamerV3Policy, sample
from rl_repr.agents.world_models.agent import Filtered, WorldModelAgent, summed
from rl_repr.agents.world_models.returns import lambda_returns
from rl_repr.agents.world_models.rssm import ModelState, stacked
from rl_repr.compute.acceleration import compilable, recordable
from rl_repr.compute.mps import to_device
from rl_repr.compute.optimization import descend, frozen_copy, move_towards
from rl_repr.compute.optimizers import LaProp
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Windows
from rl_repr.networks.chance import LEARNING
from rl_repr.networks.two_hot import BINS, TwoHot, symlog
from rl_repr.objectives.combined import Metrics


class Dream(NamedTuple):
    """N rollouts of K imagined steps. None of it has a gradient.

    Attributes:
        features: [N, K, F] of the states that the actor acted in, the replayed one first.
        actions: [N, K, ...] its samples, unclipped.
        values, returns: [N, K] the critic's values of those states, and their λ-returns.
        weights: [N, K] the discounted chance that the episode lasts through each state.
    """

    features: Tensor
    actions: Tensor
    values: Tensor
    returns: Tensor
    weights: Tensor


class DreamerV3(WorldModelAgent):
    """The model's losses and the critic's on replayed steps train the encoder and the RSSM."""

    Config = DreamerV3Config
    Policy = DreamerV3Policy

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        policy, shape = self.policy, run.augmentation.seen_shape(spec.frame_shape)
        sizes = policy.rssm.feature_size, policy.sizes.hidden_size
        if run.env.main == "pixels":
            self.decoder = ImageDecoder(policy.sizes, policy.latents.size, shape)
        else:
            self.decoder = DenseDecoder(*sizes, shape)
        if spec.vector_size:
            self.vector_decoder = DenseDecoder(*sizes, (spec.vector_size,))
        self.reward_head = perceptron(*sizes, 1, BINS, output_scale=0)
        self.continue_head = perceptron(*sizes, 1, 1)
        self.mask_head = None
        if run.env.obeys_masks and not spec.continuous:
            self.mask_head = perceptron(*sizes, 1, spec.actions, output_scale=0)
        self.critic = perceptron(*sizes, 3, BINS, output_scale=0)
        self.slow_critic = frozen_copy(self.critic)
        self.two_hot, self.return_range = TwoHot(), ReturnRange()
        to_device(self, device)

        apart = set(self.objectives.parameters()) - set(self.objective_parameters())
        self.optimizer = LaProp(
            [one for one in self.parameters() if one not in apart],
            learning_rate=self.config.learning_rate,
            warmup=self.config.warmup_updates,
        )

    @recordable
    def update(self, windows: Windows[Tensor]) -> tuple[Metrics, dict[str, Tensor]]:
        start = self.policy.unpacked(windows.extras)
        windows = windows._replace(extras={}).map(lambda column: column[:, 1:])
        context = self.context(windows)
        windows = windows._replace(rewards=self.scaled(windows.rewards))

        filtered = self.filter(windows, start)
        model_loss, metrics = self.model_loss(windows, filtered)
        dream = self.dream(filtered.states.as_starts())
        divisor = self.return_range(dream.returns)
        behaviour_loss, logged = self.behaviour_loss(dream, divisor, windows, filtered.states)
        loss, of_objectives = self.with_objectives(model_loss + behaviour_loss, context)

        metrics["gradient_norm"] = descend(self.optimizer, loss, max_norm=None)
        move_towards(self.slow_critic, self.critic, self.config.target_rate)
        metrics |= logged | of_objectives | self.finish_objectives(context)
        return metrics | {"loss/total": loss.detach()}, self.policy.packed(filtered.states)

    @compilable
    def model_loss(self, windows: Windows[Tensor], filtered: Filtered) -> tuple[Tensor, Metrics]:
        """The world model's scalar to minimise, and its terms."""
        config, states, features = self.config, filtered.states, filtered.states.features
        dynamics, representation = kl_losses(
            self.policy.latents,
            posterior=filtered.posterior,
            prior=filtered.prior,
            free_nats=config.free_nats,
        )
        terms = {
            "reconstruction": self.squared_error(filtered),
            "reward": self.two_hot.loss(
                self.reward_head(features).log_softmax(-1), windows.rewards
            ),
            # The discount is a part of the target, so imagination must not apply it again.
            "continue": F.binary_cross_entropy_with_logits(
                self.continue_head(features).squeeze(-1), config.discount * ~windows.terminal
            ),
            "dynamics": dynamics,
            "representation": config.representation_weight * representation,
        }
        if windows.vectors is not None:
            terms["vector"] = (
                (self.vector_decoder(states) - symlog(windows.vectors)).square().sum(-1)
            )
        if self.mask_head is not None and windows.masks is not None:
            allowed = self.mask_head(features.detach())
            terms["mask"] = F.binary_cross_entropy_with_logits(allowed, windows.masks.float())
        return summed(terms)

    @torch.no_grad()
    def dream(self, state: ModelState) -> Dream:
        """Let the actor play in the model, from each of [N] states."""
        policy, states, actions = self.policy, [state], []
        for _ in range(self.config.imagination_steps):
            features = state.features
            actions.append(sample(policy(features, self.imagined_mask(features)), LEARNING))
            states.append(state := policy.rssm.imagine(state, policy.as_inputs(actions[-1])))
        features = stacked(states).features
        continues = self.continue_head(features).squeeze(-1).sigmoid()
        values = self.two_hot.mean(self.critic(features))
        returns = lambda_returns(
            rewards=self.two_hot.mean(self.reward_head(features[:, 1:])),
            discounts=continues[:, 1:],
            next_values=values[:, 1:],
            trace_decay=self.config.return_lambda,
        )
        weights = continues[:, :-1].cumprod(dim=1)
        played = features[:, :-1].contiguous(), torch.stack(actions, dim=1)
        return Dream(*played, values[:, :-1], returns, weights)

    @compilable
    def behaviour_loss(
        self, dream: Dream, divisor: Tensor, windows: Windows[Tensor], replayed: ModelState
    ) -> tuple[Tensor, Metrics]:
        """The actor's and the critic's scalar to minimise, and scalars to log."""
        config, features = self.config, dream.features.flatten(0, 1)
        distribution = self.policy(features, self.imagined_mask(features))
        entropy = distribution.entropy().view_as(dream.weights)
        log_probabilities = distribution.log_prob(dream.actions.flatten(0, 1)).view_as(entropy)
        advantages = (dream.returns - dream.values) / divisor
        returns = replay_returns(
            windows,
            imagined=dream.returns[:, 0].view_as(windows.rewards),
            discount=config.discount,
            trace_decay=config.return_lambda,
        )
        on_replay = ~windows.last[:, :-1] * self.critic_loss(replayed.features[:, :-1], returns)
        terms = {
            "actor": -dream.weights
            * (log_probabilities * advantages + config.entropy_weight * entropy),
            "critic": dream.weights * self.critic_loss(dream.features, dream.returns),
            "replay_critic": config.replay_value_weight * on_replay,
        }
        loss, metrics = summed(terms)
        return loss, metrics | {
            "imagination/entropy": entropy.detach().mean(),
            "imagination/return": (dream.returns * self.scale.unit).mean(),
            "imagination/return_range": divisor.mean(),
        }

    def critic_loss(self, features: Tensor, returns: Tensor) -> Tensor:
        """The [...] loss towards the returns, and towards the slow critic, which steadies it."""
        predicted = self.critic(features).log_softmax(dim=-1)
        slow = self.two_hot.mean(self.slow_critic(features.detach()))
        return self.two_hot.loss(predicted, returns) + self.two_hot.loss(predicted, slow)

    def imagined_mask(self, features: Tensor) -> Tensor | None:
        """The actions that the model expects to be allowed. It knows nothing of the others."""
        return None if self.mask_head is None else self.mask_head(features).detach() >= 0
