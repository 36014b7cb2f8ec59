"""SimPLe's settings, and its cycles of collecting, learning the model and playing in it."""

from typing import Annotated

from pydantic import Field

from rl_repr.agents.ppo.config import PPOConfig
from rl_repr.config import Phase, RunConfig
from rl_repr.experience import WindowSpec
from rl_repr.settings import Limit

MODEL, POLICY = "model", "policy"
# The cycles, counted from 1, in which the authors' code trains that many times as long.
_LONGER = {MODEL: dict.fromkeys((1, 2, 5, 10, 15), 3), POLICY: {2: 2, 8: 2, 12: 2, 15: 3}}
_MOST_CYCLES = 1000

Count = Annotated[int, Limit(10**7)]


class SimPLeConfig(PPOConfig):
    """PPO's settings apply to real and simulated rollouts alike."""

    actions = ("discrete",)
    observations = ("pixels",)

    cycle_steps: int = Field(
        6400,
        ge=1,
        description="The model and the policy train after each stretch of this many steps.",
    )
    model_updates: Count = Field(
        15_000, ge=1, description="A cycle updates the model this many times, or three times that."
    )
    simulations: Count = Field(
        1000, ge=1, description="A cycle has this many simulated rollouts, or a few times that."
    )
    simulated_envs: int = Field(16, ge=2, le=4096, description="A rollout plays this many games.")
    simulated_steps: int = Field(50, ge=1, le=4096, description="Each goes on for this many steps.")
    eval_temperature: float = Field(
        0.5, gt=0, description="Evaluation divides the logits by this before it samples."
    )

    model_batch_size: int = Field(4, ge=1, le=1024, description="An update uses this many windows.")
    model_targets: int = Field(
        6,
        ge=1,
        le=256,
        description="A window has this many frames after env.frame_stack of context.",
    )
    model_width: int = Field(
        96,
        ge=4,
        le=512,
        multiple_of=4,
        description="The model's full-size layers have this many channels.",
    )
    model_levels: int = Field(6, ge=1, le=8, description="It halves a frame this many times.")
    model_bits: int = Field(
        128, ge=8, le=1024, multiple_of=8, description="It draws this many bits for each frame."
    )
    model_dropout: bool = Field(True, description="It has dropout while it learns.")
    model_learning_rate: float = Field(
        0.002, gt=0, description="This is Adafactor's rate, relative to each tensor's size."
    )
    model_warmup_updates: Count = Field(
        2000, ge=0, description="That rate rises from 0 over this many updates."
    )
    annealing_updates: Count = Field(
        40_000,
        ge=1,
        description="Over this many updates, the model comes to train on its own frames and bits.",
    )
    pixel_loss_floor: float = Field(
        0.03, ge=0, description="A pixel's cross-entropy counts only above this."
    )
    reward_signs: bool = Field(
        False, description="The model predicts a reward's sign. If not, it predicts the mean."
    )
    predicts_ends: bool = Field(
        True, description="The model learns where episodes end. If not, they go on for ever."
    )

    def window_spec(self, run: RunConfig) -> WindowSpec:
        return WindowSpec(self.model_batch_size, run.env.frame_stack + self.model_targets)

    def phases(self, run: RunConfig) -> list[Phase]:
        """No cycle follows the last step, which leaves PPO on the real steps to end the run."""
        found = []
        for cycle in range(1, min(-(-run.steps // self.cycle_steps), _MOST_CYCLES)):
            model, policy = (_LONGER[name].get(cycle, 1) for name in (MODEL, POLICY))
            found.append(Phase(MODEL, self.cycle_steps, model * self.model_updates, trains=True))
            found.append(Phase(POLICY, 0, policy * self.simulations, updates_per_slice=20))
        return found

    def capacity_per_env(self, run: RunConfig) -> int:
        return -(-min(run.replay.capacity, run.steps) // run.envs)

    def capacity_settings(self, run: RunConfig) -> str:
        return "replay.capacity or --steps"

    def check(self, run: RunConfig) -> None:
        super().check(run)
        if self.remembers:
            raise ValueError(
                "A simulation starts amid a game, with no memory. Remove agent.recurrent."
            )
        if self.cycle_steps % run.round_size:
            raise ValueError(
                f"agent.cycle_steps ({self.cycle_steps}) must be a multiple of one round "
                f"(envs × steps_per_round = {run.round_size})."
            )
        if self.cycle_steps < (least := 2 * run.envs * self.window_spec(run).length):
            raise ValueError(
                f"agent.cycle_steps ({self.cycle_steps}) must give each environment two of the "
                f"model's windows. Raise it to {least} or more."
            )
        if run.steps <= self.cycle_steps and not run.data:
            raise ValueError(
                f"The model first learns after agent.cycle_steps ({self.cycle_steps:,}), so a run "
                f"of {run.steps:,} steps would be plain PPO. Raise --steps or lower that."
            )
        if self.reward_signs and self.reward_clip != 1:
            raise ValueError(
                "With agent.reward_signs the model pays ±1, so real rewards must be clipped to "
                "match. Set agent.reward_clip=1 or agent.reward_signs=false."
            )
        if run.steps > _MOST_CYCLES * self.cycle_steps:
            raise ValueError(
                f"A run has at most {_MOST_CYCLES:,} cycles. Raise agent.cycle_steps, or lower "
                "--steps."
            )
        if run.replay.capacity < self.cycle_steps:
            raise ValueError(
                f"replay.capacity ({run.replay.capacity}) must hold one cycle. Raise it to "
                f"{self.cycle_steps} or more."
            )

    def unused_in(self, run: RunConfig) -> dict[str, str]:
        idle = type(run.replay).model_fields.keys() - {"capacity"}
        unused = {key: x for key, x in super().unused_in(run).items() if key != "replay"}
        if not self.eval_sampled:
            unused["agent.eval_temperature"] = "agent.eval_sampled is false"
        return unused | {f"replay.{name}": "SimPLe's model learns from every step" for name in idle}
