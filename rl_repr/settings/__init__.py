"""The base of every typed group of settings."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from rl_repr.errors import ConfigError
from rl_repr.settings.spelling import listed_name, whole_number


def _one_fault(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """A plain union would report a fault against each of its members."""
    try:
        return validate(listed_name(value, ["auto"]))
    except ValidationError:
        raise ValueError("it should be auto, true or false") from None


@dataclass(frozen=True)
class Limit:
    """The largest value that may be typed. Unlike `le`, it still lets every stored run open."""

    most: int


Probability = Annotated[float, Field(ge=0, le=1)]
Switch = Annotated[bool | Literal["auto"], WrapValidator(_one_fault)]  # "auto" is truthy


class Settings(BaseModel):
    """Frozen, finite and closed: an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True
    )

    def unused(self) -> dict[str, str]:
        """The fields that have no effect given the others, each with the reason."""
        return {}

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        assert info.field_name is not None
        annotation = cls.model_fields[info.field_name].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("this setting is not a true-or-false switch")
        if get_origin(annotation) is Literal:
            return listed_name(value, get_args(annotation))
        # Pydantic alone would read the text "0-1" as -1.
        if annotation in (int, int | None) and isinstance(value, str | float):
            return whole_number(value)
        return value


class Flags(Settings):
    """Some arguments of a command, which messages call by their flags."""

    @classmethod
    def checked(cls, **flags: Any) -> Self:
        try:
            return cls.model_validate(flags)
        except ValidationError as error:
            fault = error.errors()[0]
            flag = str(fault["loc"][0]).replace("_", "-")
            raise ConfigError(f"--{flag} cannot be {fault['input']!r}: {fault['msg']}.") from None
