"""The model that PlaNet and Dreamer share: Gaussian latents, and squared errors."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from rl_repr.agents.policy import Decision, Exploration
from rl_repr.agents.world_models.agent import Filtered, WindowSource, WorldModelAgent, summed
from rl_repr.agents.world_models.config import WorldModelConfig
from rl_repr.agents.world_models.gaussian_networks import Decoder, build_rssm, perceptron
from rl_repr.agents.world_models.policy import WorldModelPolicy, chance_of
from rl_repr.agents.world_models.rssm import ModelState
from rl_repr.compute.acceleration import compilable
from rl_repr.compute.mps import to_device
from rl_repr.compute.optimization import fused_adam
from rl_repr.config import Phase, RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Windows, WindowSpec
from rl_repr.networks.layers import xavier
from rl_repr.objectives.combined import Metrics
from rl_repr.settings import Limit, Probability
from rl_repr.settings.schedules import Scheduled

_END_WEIGHT = 10


class GaussianConfig(WorldModelConfig):
    """The defaults are Dreamer's. The `planet` recipe gives them PlaNet's values."""

    actions = ("continuous",)
    observations = ("pixels",)

    recurrent_size: int = Field(
        200, ge=1, le=8192, description="The state h and the layers around it are this wide."
    )
    latents: int = Field(30, ge=1, le=4096, description="The state z has this many Gaussians.")
    hidden_size: int = Field(400, ge=1, le=8192, description="The heads' layers are this wide.")
    learning_rate: Scheduled[float] = Field(6e-4, gt=0, description="This is the model's rate.")
    adam_epsilon: float = Field(1e-7, gt=0, description="This is Adam's ε.")
    max_gradient_norm: float | None = Field(
        100, gt=0, description="Gradients are clipped to this norm. Null never clips."
    )
    free_nats: float = Field(3, ge=0, description="The KL counts only above this.")
    reward_weight: float = Field(1, ge=0, description="This weighs the reward's squared error.")
    predicts_ends: bool = Field(
        True, description="The model learns where episodes end. If not, they go on for ever."
    )
    discount: Scheduled[Probability] = Field(0.99, description="This is the discount γ.")
    pretraining_updates: Annotated[int, Limit(10**7)] = Field(
        100, ge=0, description="This many updates follow the warm-up, before the policy first acts."
    )
    action_noise: float = Field(
        0.3, ge=0, description="Training adds noise of this deviation to each action."
    )

    @property
    def window_spec(self) -> WindowSpec:
        return WindowSpec(self.batch_size, self.sequence_length)

    def phases(self, run: RunConfig) -> list[Phase]:
        return [Phase("warm-up", run.replay.warmup_steps, self.pretraining_updates)]

    def steady_state(self, run: RunConfig) -> RunConfig:
        return super().steady_state(run).with_settings("agent", pretraining_updates=0)

    def check(self, run: RunConfig) -> None:
        super().check(run)
        if run.encoder.unpadded:  # which may need larger frames still
            run.check_frame_size(run.encoder.layers)
        if run.env.frame_size < Decoder.LEAST_SIDE:
            raise ValueError(
                f"env.frame_size ({run.env.frame_size}) is too small for this recipe's decoder. "
                f"Raise it to {Decoder.LEAST_SIDE} or more."
            )


class GaussianPolicy(WorldModelPolicy):
    """A subclass implements `choose`. The heads are here, since a planner acts through them."""

    activation: ClassVar[type[nn.Module]]
    reward_layers: ClassVar[int]

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__(run, spec)
        self.encoder = run.build_encoder(spec)
        xavier(self.encoder.built_in_parts())
        self.rssm = build_rssm(
            recurrent_size=self.config.recurrent_size,
            latents=self.config.latents,
            embedding=math.prod(self.encoder.latent_shape),
            actions=spec.actions,
            activation=self.activation,
        )
        self.reward_head = self.head(self.reward_layers)
        self.continue_head = self.head(3) if self.config.predicts_ends else None
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def head(self, layers: int, outputs: int = 1) -> nn.Sequential:
        """A new network on the model's features, with that many hidden layers."""
        widths = self.rssm.feature_size, *[self.config.hidden_size] * layers, outputs
        return perceptron(widths, self.activation)

    def discounts(self, features: Tensor, discount: float) -> Tensor:
        """[...] γ times the chance that the episode goes on after each of [..., F] states."""
        if self.continue_head is None:
            return discount * torch.ones_like(features[..., 0])
        return self.continue_head(features).squeeze(-1).sigmoid()

    @abstractmethod
    def choose(self, state: ModelState, exploration: Exploration | None) -> Tensor:
        """[N, A] actions, before any noise."""

    def decide(
        self, state: ModelState, mask: Tensor | None, exploration: Exploration | None
    ) -> Decision:
        """Training acts uniformly during the warm-up, and then adds noise."""
        if not (exploration and exploration.training):
            return Decision(self.choose(state, exploration), {})
        chance = chance_of(exploration)
        if exploration.steps < self.warmup_steps:
            return Decision(
                2 * chance.uniform(torch.empty(len(state.h), self.spec.actions)) - 1, {}
            )
        actions = self.choose(state, exploration)
        return Decision(
            (actions + self.config.action_noise * chance.normal(actions)).clamp(-1, 1), {}
        )


class GaussianAgent(WorldModelAgent):
    """`model_optimizer` trains the whole model. A subclass says where the KL's floor applies."""

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        policy, shape = self.policy, run.augmentation.seen_shape(spec.frame_shape)
        decoder = Decoder(policy.rssm.feature_size, run.encoder.depth_in_effect or 32, shape)
        self.decoder = to_device(decoder, device)
        parts = policy.encoder, policy.rssm, policy.reward_head, policy.continue_head, self.decoder
        model = nn.ModuleList(part for part in parts if part is not None)
        self.model_optimizer = fused_adam(
            [*model.parameters(), *self.objective_parameters()],
            learning_rate=self.config.learning_rate,
            epsilon=self.config.adam_epsilon,
        )

    def pretrain(self, phase: str, replay: WindowSource, updates: int) -> Iterator[Metrics]:
        return self.train_round(replay, updates)

    @abstractmethod
    def kl_loss(self, divergences: Tensor) -> Tensor:
        """The scalar that the [B, T] KL(posterior ‖ prior) adds to the loss."""

    @compilable
    def model_loss(self, windows: Windows[Tensor], filtered: Filtered) -> tuple[Tensor, Metrics]:
        """The negative bound on the windows' likelihood, without its constants, and its terms."""
        config, policy, features = self.config, self.policy, filtered.states.features
        divergences = policy.rssm.latents.kl(posterior=filtered.posterior, prior=filtered.prior)
        errors = policy.reward_head(features).squeeze(-1) - windows.rewards
        terms = {
            "reconstruction": self.squared_error(filtered) / 2,
            "reward": config.reward_weight * errors.square() / 2,
            "kl": self.kl_loss(divergences),
        }
        if policy.continue_head is not None:
            terms["continue"] = _END_WEIGHT * F.binary_cross_entropy_with_logits(
                policy.continue_head(features).squeeze(-1), config.discount * ~windows.terminal
            )
        return summed(terms)
