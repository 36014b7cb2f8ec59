"""How a checkpoint's folder is named, so that names sort as the run went."""

import re
from pathlib import Path


def name_at(steps: int, pretrained: int) -> str:
    return f"step-{steps:012d}" + f"-pretrained-{pretrained:09d}" * bool(pretrained)


def steps_of(checkpoint: Path) -> int:
    """−1 for a folder that somebody else has named."""
    found = re.search(r"step-(\d+)", checkpoint.name)
    return int(found[1]) if found else -1
