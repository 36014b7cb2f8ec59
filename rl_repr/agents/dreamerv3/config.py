"""DreamerV3's settings."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from rl_repr.agents.world_models.config import WorldModelConfig
from rl_repr.config import RunConfig
from rl_repr.envs.config import ALL_OBSERVATIONS
from rl_repr.experience import WindowSpec
from rl_repr.settings import Limit, Probability
from rl_repr.settings.schedules import Scheduled

BLOCKS = 8


class Sizes(NamedTuple):
    recurrent_size: int
    hidden_size: int
    classes: int
    depth: int


# By their number of weights.
_SIZES = {
    "1M": Sizes(512, 64, 4, 4),
    "12M": Sizes(2048, 256, 16, 16),
    "25M": Sizes(3072, 384, 24, 24),
    "50M": Sizes(4096, 512, 32, 32),
    "100M": Sizes(6144, 768, 48, 48),
    "200M": Sizes(8192, 1024, 64, 64),
    "400M": Sizes(12288, 1536, 96, 96),
}


class DreamerV3Config(WorldModelConfig):
    """The defaults are those of the authors' code, at its 12M size."""

    actions = ("discrete", "multi-discrete", "continuous")
    observations = ALL_OBSERVATIONS

    batch_size: int = Field(16, ge=1, le=4096, description="An update uses this many windows.")
    sequence_length: int = Field(
        64, ge=2, le=1024, description="The model learns from this many frames of each window."
    )
    size: Literal["1M", "12M", "25M", "50M", "100M", "200M", "400M"] = Field(
        "12M", description="This published size gives whichever of the widths are null."
    )
    recurrent_size: int | None = Field(
        None, ge=BLOCKS, le=16_384, multiple_of=BLOCKS, description="The state h is this wide."
    )
    hidden_size: int | None = Field(
        None, ge=1, le=8192, description="Each hidden layer is this wide."
    )
    latents: int = Field(32, ge=1, le=256, description="The state z has this many categoricals.")
    classes: int | None = Field(
        None, ge=2, le=256, description="Each categorical has this many classes."
    )

    learning_rate: Scheduled[float] = Field(4e-5, gt=0, description="This is LaProp's rate.")
    warmup_updates: Annotated[int, Limit(10**9)] = Field(
        1000, ge=0, description="The rate rises from 0 over this many updates."
    )
    free_nats: float = Field(1, ge=0, description="A step's KL counts only above this.")
    representation_weight: float = Field(
        0.1, ge=0, description="This weighs the KL's pull on the posterior."
    )
    imagination_steps: int = Field(15, ge=1, le=256, description="Rollouts are this long.")
    discount: Scheduled[Probability] = Field(1 - 1 / 333, description="This is the discount γ.")
    return_lambda: Probability = Field(0.95, description="This is λ of the returns.")
    entropy_weight: Scheduled[float] = Field(3e-4, ge=0, description="This weighs the entropy.")
    replay_value_weight: float = Field(
        0.3, ge=0, description="This weighs the critic's loss on the replayed steps."
    )
    target_rate: float = Field(
        0.02, gt=0, le=1, description="The slow critic moves at this rate after each update."
    )

    @property
    def sizes(self) -> Sizes:
        """Those of `size`, but for any that are set. `encoder.depth` may replace the depth too."""
        own = {name: getattr(self, name) for name in Sizes._fields[:-1]}
        return _SIZES[self.size]._replace(**{name: x for name, x in own.items() if x})

    @property
    def window_spec(self) -> WindowSpec:
        """Row 0 only supplies the state that the others begin from."""
        return WindowSpec(
            self.batch_size,
            self.sequence_length + 1,
            across_episodes=True,
            newest_first=True,
            extras=("h", "z"),
        )

    def extra_bytes(self) -> int:
        return 2 * self.sizes.recurrent_size + self.latents

    def unused_in(self, run: RunConfig) -> dict[str, str]:
        return super().unused_in(run) | {"env.normalize": "DreamerV3 takes symlogs instead"}
