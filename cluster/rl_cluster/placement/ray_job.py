"""What `ray job submit` tells the command that it runs."""

import json
import os
from pathlib import Path

import rl_repr
from rl_repr.errors import ConfigError

_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def is_job() -> bool:
    return _VARIABLE in os.environ


def has_working_dir() -> bool:
    """Whether Ray has already sent the current directory to every node."""
    return bool(
        json.loads(os.environ.get(_VARIABLE, "{}")).get("runtime_env", {}).get("working_dir")
    )


def check_job(out: Path) -> None:
    """Refuse a job that would lose its results, or mix two versions of this project."""
    if _uploaded(Path(rl_repr.__file__)) and not _uploaded(Path(__file__)):
        raise ConfigError(
            "This job's working directory holds rl_repr, which would run beside the cluster's copy "
            "of the other packages. Send only your own modules; `ray up` updates the project."
        )
    if _uploaded(out):
        raise ConfigError(
            f"{out} lies in this job's working directory, which Ray deletes. Name a lasting place "
            "on the head, such as --out '~/runs/first'."
        )


def _uploaded(path: Path) -> bool:
    return has_working_dir() and "working_dir_files" in path.resolve().parts
