"""Looking at a run's files, and changing them as a user or an earlier release would."""

import hashlib
import json
from pathlib import Path

from rl_repr.settings import documents

HERE = {"inline": True, "device": "cpu", "threads": 1, "quiet": True}


def contents(directory):
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def edit_summary(directory, *removed, **entries):
    summary = json.loads((file := Path(directory, "summary.json")).read_text())
    file.write_text(json.dumps({k: x for k, x in summary.items() if k not in removed} | entries))


def as_released(directory, without=()):
    """Take out the record of code and precision, config.yaml's comments, and some settings."""

    def older(tree):
        return documents.nest(
            [{k: x for k, x in documents.flatten(tree).items() if k not in without}]
        )

    edit_summary(directory, "code", "code_from", "code_changes")
    settings = Path(directory, "config.yaml")
    settings.write_text(documents.dump(older(documents.read(settings))))
    for file in Path(directory).glob("checkpoints/*/state.json"):
        state = json.loads(file.read_text())
        del state["provenance"]
        file.write_text(json.dumps(state | {"settings": older(state["settings"])}))
        manifest = json.loads(file.with_name("manifest.json").read_text())
        manifest["sha256"][file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
        file.with_name("manifest.json").write_text(json.dumps(manifest))
