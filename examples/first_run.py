"""What `make run` does: train PSRL, then score it, film it and draw its flow.

python examples/first_run.py                 # the Track toy, which it learns
python examples/first_run.py KungFuMaster    # the first minutes of any other environment
"""

import shlex
import sys
from pathlib import Path
from statistics import fmean

import rl_cluster
from rl_cluster.faults.exit_status import reporting_errors
from rl_repr.analysis.random_play import random_scores
from rl_repr.digits import score_text
from rl_repr.recipes.resolution import resolve

TOY, TOY_RECIPE = "Track", Path(__file__).with_suffix(".yaml")
GAME = "KungFuMaster"


def main(env: str = TOY) -> rl_cluster.Run:
    if env == TOY:
        run = rl_cluster.train(TOY_RECIPE)
    else:
        run = rl_cluster.train("psrl", env=env, preset="cpu", steps=3000, eval_episodes=5)
    directory, score = run.directory, run.summary["score"]
    blind = fmean(random_scores(resolve(directory / "config.yaml").env, score["episodes"]))
    film = rl_cluster.evaluate(directory, episodes=1, video=directory / "game.mp4", quiet=True)
    flow = rl_cluster.plot(directory, steps=300)

    print(f"\nPSRL scores {score_text(score['mean'], score['std'])} on {env}.")
    print(f"Blind play scores {score_text(blind)}, over as many games.")
    print(f"Watch it play:    {film['video']}")
    print(f"See its flow:     {flow['file']}")
    command = Path(sys.executable).with_name("rl-repr")
    if command.is_relative_to(Path.cwd()):
        command = command.relative_to(Path.cwd())
    if env == TOY:
        advice = "Now try Atari:   ", [command, "train", "psrl", "--env", GAME, "--preset", "cpu"]
    else:
        advice = "To learn, go on: ", [command, "resume", directory, "--steps", 50_000]
    print(advice[0], shlex.join(map(str, advice[1])))
    return run


if __name__ == "__main__":
    with reporting_errors():
        main(*sys.argv[1:2])
