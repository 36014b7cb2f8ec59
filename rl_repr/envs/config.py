"""The settings under `env`."""

from operator import not_
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, JsonValue, ValidationInfo, field_validator
from pydantic_core import to_jsonable_python

from rl_repr.envs import names, registry
from rl_repr.settings import Limit, Probability, Settings

ObservationKind = Literal["pixels", "grid", "state", "pixels+state", "grid+state"]
ALL_OBSERVATIONS = get_args(ObservationKind)
_OF_CUSTOM = ("keys", "kwargs", "wrappers", "pixels", "channels", "masks")


class EnvConfig(Settings):
    """These settings choose the environment and its preprocessing.

    The defaults suit your own environment. Recipes change them for Atari and DMControl.
    """

    id: str = Field(description="The environment to train on, as given to --env.")
    kwargs: dict[str, JsonValue] = Field(
        {}, exclude_if=not_, description="These arguments go to your environment's constructor."
    )
    pixels: bool = Field(
        False, exclude_if=not_, description="The agent observes what your environment renders."
    )
    wrappers: list[str | dict[str, dict[str, JsonValue]]] = Field(
        [],
        exclude_if=not_,
        description="These wrap your environment, in order. Each is module:Class or the name of "
        "one of Gymnasium's, or maps that to its arguments.",
    )
    keys: list[str] = Field(
        [],
        exclude_if=not_,
        description="The agent observes only these entries of a Dict or Tuple. If there are none, "
        "it observes all but text.",
    )
    observation: ObservationKind = Field(
        "pixels",
        description="What the agent observes. For a Gymnasium environment, the default follows "
        "from its observation space.",
    )
    normalize: bool = Field(
        True, description="Vectors are standardised by their running mean and variance."
    )
    masks: bool = Field(True, description="The agent obeys your environment's action masks.")
    action_repeat: Annotated[int, Limit(1000)] = Field(
        1, ge=1, description="The number of frames for which each action is repeated."
    )
    noop_max: Annotated[int, Limit(10_000)] = Field(
        0,
        ge=0,
        description="Each game starts with a random number of no-op frames: at most this many, "
        "and on Atari fewer.",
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
    keep_aspect: bool = Field(
        None,  # type: ignore[assignment]  # stored only where a recipe or the user sets it
        validate_default=False,
        exclude_if=lambda value: value is None,
        description="An Atari game's frames are narrower than frame_size, as its screen is.",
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

    distraction: bool = Field(
        False,
        exclude_if=not_,
        description="Each game of a DMControl or toy task has a new moving background.",
    )

    recorded: bool = Field(False, exclude=True, description="The true state is being recorded.")
    margin: int = Field(0, exclude=True, description="This is a copy of augmentation.crop.")
    function: Any = Field(
        None, exclude=True, repr=False, description="This makes an environment that Python defined."
    )

    @property
    def family(self) -> names.Family:
        return names.family(self.id)

    @property
    def custom(self) -> bool:
        return names.is_custom(self.id)

    @property
    def modules(self) -> list[str]:
        """The modules that must be imported to make the environment."""
        maker = getattr(self.function, "entry_point", None) or self.function
        maker = getattr(maker, "func", maker)
        home = maker if isinstance(maker, str) else f"{getattr(maker, '__module__', '')}:"
        return names.modules_of([self.id, home, *self.wrappers])

    @property
    def obeys_masks(self) -> bool:
        return self.masks and self.custom

    @property
    def main(self) -> str:
        """What the encoder sees: pixels, a grid or a state."""
        return self.observation.partition("+")[0]

    @property
    def has_vector(self) -> bool:
        """Whether there is a state, alone or beside the pixels or the grid."""
        return self.observation.endswith("state")

    @property
    def stored_size(self) -> int:
        """The side, in pixels, of the frames that the environment gives and replay stores."""
        return self.frame_size + self.margin

    @property
    def aspect(self) -> float:
        """A frame's width over its height."""
        return 160 / 210 if self.keep_aspect and self.family == "atari" else 1

    @property
    def stored_sides(self) -> tuple[int, int]:
        """The height and the width of those frames."""
        return self.stored_size, round(self.frame_size * self.aspect) + self.margin

    def unused(self) -> dict[str, str]:
        unused: dict[str, str] = {}
        if self.family != "atari":
            atari_only = ("sticky_actions", "full_action_space", "fire_on_reset", "keep_aspect")
            unused |= dict.fromkeys(atari_only, f"{self.id} is not an Atari game")
        if self.family == "dmc":
            unused |= dict.fromkeys(("noop_max", "life_loss_terminal"), "DMControl has neither")
        else:
            dmc_only = ("camera", "render_quality")
            unused |= dict.fromkeys(dmc_only, f"{self.id} is not from DMControl")
        if not self.custom:
            unused |= dict.fromkeys(_OF_CUSTOM, f"{self.id} is built in")
            unused["channels"] = f"the channels of {self.id} are known"
        if self.family == "atari" or self.custom:
            unused["distraction"] = f"{self.id} is neither a DMControl task nor a toy"
        if self.family == "gym":
            unused.pop("keys", None)  # a toy may have entries
        if self.main != "pixels":
            of_pixels = ["frame_size", "grayscale", "camera", "render_quality", "distraction"]
            of_pixels += ["channels"] if self.main == "state" else []
            unused |= dict.fromkeys(of_pixels, f"env.observation is {self.observation}")
        if not self.has_vector:
            unused["normalize"] = f"env.observation is {self.observation}"
        return unused

    @field_validator("kwargs", "wrappers", mode="before")
    @classmethod
    def _as_they_are_stored(cls, value: Any) -> Any:
        """Tuples become lists now, so that a resumed run passes the same as this one."""
        return to_jsonable_python(value, fallback=_refuse)

    @field_validator("keys", "wrappers", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [part.strip() for part in value.split(",")]
        values = value if isinstance(value, list | tuple) else [] if value is None else [value]
        return [str(one) if type(one) is int else one for one in values]  # a Tuple's are numbers

    @field_validator("function")
    @classmethod
    def _registered_here(cls, value: Any, info: ValidationInfo) -> Any:
        """A script may have registered the id, and workers do not run the script."""
        env_id = info.data.get("id", ":")
        name = env_id.removeprefix("gymnasium:")
        bare = value is None and names.is_custom(env_id) and ":" not in name
        return registry.spec_of(name) if bare else value

    @field_validator("observation")
    @classmethod
    def _suits_the_family(cls, value: str, info: ValidationInfo) -> str:
        family = names.family(info.data.get("id", ":"))
        offered = {"atari": ["pixels"], "dmc": ["pixels", "state"]}.get(family, [value])
        if value not in offered:
            raise ValueError(f"{info.data['id']} offers only {' or '.join(offered)}")
        return value


def _refuse(value: object) -> None:
    raise ValueError(f"a run cannot store a {type(value).__name__}, so pass a function as env=")
