"""The settings under `env`."""

from typing import Annotated, Literal

from pydantic import Field

from rl_repr.envs import names
from rl_repr.settings import Limit, Probability, Settings


class EnvConfig(Settings):
    """These settings choose the environment and its preprocessing.

    The defaults suit your own environment. Recipes change them for Atari and DMControl.
    """

    id: str = Field(description="The environment to train on, as given to --env.")
    observation: Literal["pixels", "state"] = Field(
        "pixels",
        description="Whether the agent sees pixels or, as in the sac-state recipe, a state vector.",
    )
    action_repeat: Annotated[int, Limit(1000)] = Field(
        1, ge=1, description="The number of frames for which each action is repeated."
    )
    noop_max: Annotated[int, Limit(10_000)] = Field(
        0,
        ge=0,
        description="Each game starts with a random number of no-op frames, at most this many.",
    )
    max_episode_frames: int = Field(
        108_000, ge=1, lt=2**31 - 1, description="A game is truncated after this many frames."
    )
    life_loss_terminal: bool = Field(
        True,
        description="Losing a life ends the episode for learning. Scores still cover whole games.",
    )
    frame_size: int = Field(
        84, ge=1, le=256, description="Frames are resized to a square with this many pixels a side."
    )
    frame_stack: int = Field(
        4, ge=1, le=64, description="The number of consecutive frames in one observation."
    )
    padding: Literal["black", "repeat"] = Field(
        "black",
        description="At an episode's start, the stack is filled with black or with the first "
        "frame.",
    )
    grayscale: bool = Field(False, description="Colour frames are converted to grey.")
    channels: Literal["auto", "first", "last", "picture"] = Field(
        "auto",
        description="Whether your own environment's images have their channel axis first or last. "
        "With picture, an RGBA image loses its alpha channel.",
    )

    sticky_actions: Probability = Field(
        0, description="The probability that an Atari game repeats the last action instead."
    )
    full_action_space: bool = Field(
        False, description="An Atari game has all 18 actions instead of its minimal set."
    )
    fire_on_reset: bool = Field(False, description="FIRE is pressed when an Atari game starts.")

    camera: int = Field(
        0, ge=0, description="The index of the DMControl camera that renders frames."
    )
    render_quality: Literal["stock", "fast"] = Field(
        "stock",
        description="With fast, DMControl renders with coarse shadows and no anti-aliasing.",
    )

    margin: int = Field(0, exclude=True, description="This is a copy of augmentation.crop.")

    @property
    def family(self) -> names.Family:
        return names.family(self.id)

    @property
    def stored_size(self) -> int:
        """The side, in pixels, of the frames that the environment gives and replay stores."""
        return self.frame_size + self.margin

    def unused(self) -> dict[str, str]:
        unused: dict[str, str] = {}
        if self.family != "atari":
            atari_only = ("sticky_actions", "full_action_space", "fire_on_reset")
            unused |= dict.fromkeys(atari_only, f"{self.id} is not an Atari game")
        if self.family == "dmc":
            unused |= dict.fromkeys(("noop_max", "life_loss_terminal"), "DMControl has neither")
        else:
            dmc_only = ("camera", "render_quality")
            unused |= dict.fromkeys(dmc_only, f"{self.id} is not from DMControl")
        if ":" not in self.id:
            unused["channels"] = f"the channels of {self.id} are known"
        if self.observation == "state":
            of_pixels = ("frame_size", "grayscale", "channels", "camera", "render_quality")
            unused |= dict.fromkeys(of_pixels, "env.observation is state")
        return unused
