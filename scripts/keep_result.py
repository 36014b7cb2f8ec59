"""Copy the little of a run that `rl-repr report` and docs/explanation/results.md rest on.

python scripts/keep_result.py runs/mine results/der-Pong-seed0 --cpu "EPYC, AVX2" --hours 1.2
"""

import argparse
import json
import shutil
from pathlib import Path

COUNTERS = ("steps", "frames", "updates", "pretraining/updates")
METRICS = ("train/score", "train/games", "eval/mean", "eval/std")
METRICS += (
    "psrl/photometric_ratio",
    "psrl/projection_spread",
    "latent_spread",
    "pretraining/accuracy",
)


def keep(run: Path, out: Path, *, cpu: str, hours: float) -> None:
    summary = json.loads((run / "summary.json").read_bytes())
    if summary["status"] == "running":
        raise SystemExit(f"{run} has not ended.")
    # Hosts, processes and ports describe a machine, not a result.
    learner = summary["placement"]["roles"]["learner"]
    learner = {key: learner[key] for key in ("device", "threads", "precision")}
    summary |= {"placement": {"roles": {"learner": learner}}, "cpu": cpu, "hours": hours}
    out.mkdir(parents=True)
    shutil.copy(run / "config.yaml", out)
    entries = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in summary.items())
    (out / "summary.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
    with (out / "metrics.jsonl").open("w") as kept:
        for line in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()):
            short = {key: line[key] for key in COUNTERS if key in line}
            short |= {key: float(f"{line[key]:.7g}") for key in METRICS if key in line}
            if short.keys() & METRICS:
                print(json.dumps(short), file=kept)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cpu", required=True)
    parser.add_argument("--hours", type=float, required=True)
    keep(**vars(parser.parse_args()))
