"""Settings of the environment and its protocol."""

from pydantic import Field

from rl_repr.envs import names
from rl_repr.settings import Probability, Settings


class EnvConfig(Settings):
    """The defaults suit a user's own environment; recipes add the Atari protocol."""

    id: str
    action_repeat: int = Field(1, ge=1, description="frames per decision")
    noop_max: int = Field(0, ge=0, description="bound on the random no-op frames after a reset")
    max_episode_frames: int = Field(108_000, ge=1, lt=2**31 - 1, description="cap on one game")
    life_loss_terminal: bool = Field(True, description="a lost life ends the episode for learning")
    frame_size: int = Field(84, ge=1, le=256, description="frames are resized to this square")
    frame_stack: int = Field(4, ge=1, le=64)
    grayscale: bool = Field(False, description="turn colour frames grey")
    sticky_actions: Probability = Field(0, description="chance of repeating the last action")
    full_action_space: bool = Field(False, description="all 18 actions, not the minimal set")
    fire_on_reset: bool = Field(False, description="press FIRE when a game starts")

    @property
    def is_atari(self) -> bool:
        return names.is_atari(self.id)

    def unused(self) -> dict[str, str]:
        atari_only = ("sticky_actions", "full_action_space", "fire_on_reset")
        reason = f"{self.id} is not an Atari game"
        return {} if self.is_atari else dict.fromkeys(atari_only, reason)
