"""What `make run` does: train PSRL through Ray, then score it, film it and draw its flow.

python examples/first_run.py                 # the Track toy, which it learns
python examples/first_run.py KungFuMaster    # the first minutes of any other environment
"""

import shlex
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean

import rl_cluster
import rl_repr
from rl_cluster.faults.exit_status import reporting_errors
from rl_repr.digits import score_text

TOY, TOY_RECIPE = "Track", Path(__file__).with_suffix(".yaml")
GAME = "KungFuMaster"


def blind_score(directory: Path, games: int) -> float:
    """The mean score of random actions, under the run's protocol."""
    scores = []
    with closing(rl_repr.load_policy(directory).make_env()) as env:
        env.action_space.seed(0)
        for game in range(games):
            env.reset(seed=game)
            score, over = 0.0, False
            while not over:
                _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
                score, over = score + float(reward), terminated or truncated
            scores.append(score)
    return fmean(scores)


def main(env: str = TOY) -> rl_cluster.Run:
    if env == TOY:
        run = rl_cluster.train(TOY_RECIPE)
    else:
        run = rl_cluster.train("psrl", env=env, preset="cpu", steps=3000, eval_episodes=5)
    directory, score = run.directory, run.summary["score"]
    blind = blind_score(directory, score["episodes"])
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
