"""A sweep's names for its methods. They lie beside its runs, so that renaming changes no run."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from rl_repr.errors import ConfigError
from rl_repr.files import replacing
from rl_repr.remote import Place

FILE = "method-names.json"

_NAMES = TypeAdapter(dict[str, str])


def record(sweep: Path, names: Mapping[str, str | None]) -> None:
    """Store the name for each method's directory, and keep the names of other methods."""
    before = None
    with suppress(ConfigError):  # A damaged file is written anew.
        before = _read(sweep)
    after = {folder: name for folder, name in ((before or {}) | dict(names)).items() if name}
    if after != before:
        with replacing(sweep / FILE) as draft:
            draft.write_text(json.dumps(after, indent=2))


def name_of(run: Place) -> str | None:
    """Return the name of the run in `SWEEP/METHOD/ENV/seedN`, if its sweep gave it one."""
    method = run.resolve().parent.parent
    return _read(method.parent).get(method.name)


def _read(sweep: Place) -> dict[str, str]:
    try:
        return _NAMES.validate_python(json.loads((sweep / FILE).read_bytes()))
    except OSError:
        return {}
    except ValueError:
        raise ConfigError(
            f"{sweep / FILE} is damaged. Remove it, or repeat the sweep's command to write it anew."
        ) from None
