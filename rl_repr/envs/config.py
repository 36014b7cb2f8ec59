"""Settings of the environment and its protocol."""

from typing import Annotated, Literal

from pydantic import Field

from rl_repr.envs import names
from rl_repr.settings import Limit, Probability, Settings


class EnvConfig(Settings):
    """The defaults suit a user's own environment; recipes add Atari's or DMControl's protocol."""

    id: str = Field(description="what --env names")
    observation: Literal["pixels", "state"] = Field(
        "pixels", description="state is for the sac-state recipe"
    )
    action_repeat: Annotated[int, Limit(1000)] = Field(1, ge=1, description="frames per decision")
    noop_max: Annotated[int, Limit(10_000)] = Field(
        0, ge=0, description="bound on the random no-op frames after a reset"
    )
    max_episode_frames: int = Field(108_000, ge=1, lt=2**31 - 1, description="cap on one game")
    life_loss_terminal: bool = Field(True, description="a lost life ends the episode for learning")
    frame_size: int = Field(84, ge=1, le=256, description="frames are resized to this square")
    frame_stack: int = Field(4, ge=1, le=64, description="frames that one decision sees")
    padding: Literal["black", "repeat"] = Field(
        "black", description="what fills a stack before its episode's first frame"
    )
    grayscale: bool = Field(False, description="turn colour frames grey")
    channels: Literal["auto", "first", "last", "picture"] = Field(
        "auto", description="the axis of your environment's channels; picture drops RGBA's alpha"
    )

    sticky_actions: Probability = Field(0, description="chance of repeating the last action")
    full_action_space: bool = Field(False, description="all 18 actions, not the minimal set")
    fire_on_reset: bool = Field(False, description="press FIRE when a game starts")

    camera: int = Field(0, ge=0, description="DMControl's")
    render_quality: Literal["stock", "fast"] = Field(
        "stock", description="fast has coarse shadows and no anti-aliasing"
    )

    margin: int = Field(0, exclude=True, description="not a setting: a copy of augmentation.crop")

    @property
    def family(self) -> names.Family:
        return names.family(self.id)

    @property
    def stored_size(self) -> int:
        """The side of the frames that the environment gives, and replay holds."""
        return self.frame_size + self.margin

    def unused(self) -> dict[str, str]:
        idle: dict[str, str] = {}
        if self.family != "atari":
            atari_only = ("sticky_actions", "full_action_space", "fire_on_reset")
            idle |= dict.fromkeys(atari_only, f"{self.id} is not an Atari game")
        if self.family == "dmc":
            idle |= dict.fromkeys(("noop_max", "life_loss_terminal"), "DMControl has neither")
        else:
            idle |= dict.fromkeys(("camera", "render_quality"), f"{self.id} is not from DMControl")
        if ":" not in self.id:
            idle["channels"] = f"the channels of {self.id} are known"
        if self.observation == "state":
            of_pixels = ("frame_size", "grayscale", "channels", "camera", "render_quality")
            idle |= dict.fromkeys(of_pixels, "env.observation is state")
        return idle
