"""The results of `rl-repr probe`, which a run keeps for `report`."""

import hashlib
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from rl_repr.errors import ConfigError
from rl_repr.files import replacing

FOLDER = "probes"
SOURCES = ("encoder", "untrained", "pixels")

Scores = dict[str, float]  # by read-out


class Probe(BaseModel):
    """One checkpoint's encoder on one dataset, which is known by its digest.

    Attributes:
        scores: Those of each of the `SOURCES`.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    dataset: str
    dataset_name: str
    env: str
    samples: int
    components: int
    branch: str
    steps: int
    weights_sha256: str
    scores: dict[str, Scores]

    @property
    def protocol(self) -> tuple[str, int, int]:
        """Scores compare only if this is the same."""
        return self.dataset, self.samples, self.components


def save(directory: Path, probe: Probe) -> None:
    """Replace any earlier probe of that checkpoint under the same protocol."""
    tag = hashlib.sha256(str((probe.protocol, probe.branch)).encode()).hexdigest()[:12]
    with replacing(directory / FOLDER / f"step-{probe.steps}-{tag}.json") as draft:
        draft.write_text(probe.model_dump_json(indent=2), encoding="utf-8")


def read_all(directory: Path) -> list[Probe]:
    found = []
    for file in sorted((directory / FOLDER).glob("step-*.json")):
        try:
            found.append(probe := Probe.model_validate_json(file.read_bytes()))
            if probe.scores.keys() != set(SOURCES):
                raise ValueError
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"{FOLDER}/{file.name} is damaged. Remove it, or probe the run again."
            ) from error
    return found
