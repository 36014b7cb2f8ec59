"""What `ray job submit` tells the command that it runs."""

import json
import os
from pathlib import Path

from rl_repr.errors import ConfigError

_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def is_job() -> bool:
    return _VARIABLE in os.environ


def has_working_dir() -> bool:
    """Whether Ray has already sent the current directory to every node."""
    return bool(
        json.loads(os.environ.get(_VARIABLE, "{}")).get("runtime_env", {}).get("working_dir")
    )


def check_lasting(out: Path) -> None:
    if has_working_dir() and "working_dir_files" in out.resolve().parts:
        raise ConfigError(
            f"{out} lies in this job's working directory, which Ray deletes. Name a lasting place "
            "on the head, such as --out '~/runs/first'."
        )
