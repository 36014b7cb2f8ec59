"""One recipe's speed on the default runtime, as a share of its speed inline.

    python benchmarks/runtimes.py RECIPE ENV [KEY=VALUE ...] [--seconds 20]

Both loops stay open and take short turns, so that a machine whose speed drifts affects them alike.
"""

import argparse
import json
import time
from contextlib import ExitStack
from statistics import median

from rl_cluster.benchmarking.end_to_end import warm_loop
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_repr.envs import inspect_env
from rl_repr.recipes.resolution import resolve
from rl_repr.settings.documents import parse_overrides


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe")
    parser.add_argument("env")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seconds", type=float, default=20)
    given = parser.parse_args()
    config = resolve(given.recipe, settings={"env.id": given.env} | parse_overrides(given.settings))
    spec, ratios = inspect_env(config.env), []
    plans = [make_plan(config, spec, Placement(inline=inline)) for inline in (False, True)]
    with ExitStack() as cleanup:
        loops = [cleanup.enter_context(warm_loop(config, spec, plan)) for plan in plans]
        deadline = time.monotonic() + given.seconds
        while time.monotonic() < deadline:
            default, inline = (loop.rates(0.2)["steps_per_second"] for loop in loops)
            ratios.append(default / inline)
    print(json.dumps({"share_of_inline": median(ratios), "turns": len(ratios)}))


if __name__ == "__main__":
    main()
