"""Times whole runs on state tasks, beside Stable-Baselines3 with its zoo's settings.

    python benchmarks/state_tasks.py [--seeds 0 1 2]

Each run is a fresh process, timed from its start to its final score. Both sides take the same
steps and then play the same number of episodes. Ours has default settings.
This needs `pip install stable-baselines3`, and a quiet machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

# The recipe, the task, the steps and the evaluation's episodes.
CASES = [
    ("ppo", "CartPole-v1", 100_000, 100),
    ("ppo", "Pendulum-v1", 200_000, 100),
    ("sac", "Pendulum-v1", 20_000, 10),
]
# The number of environments, and the arguments, of hyperparams/{ppo,sac}.yml in RL Baselines3 Zoo.
ZOO = {
    ("ppo", "CartPole-v1"): (
        8,
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    ("ppo", "Pendulum-v1"): (
        4,
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3}
        | {"use_sde": True, "sde_sample_freq": 4},
    ),
    ("sac", "Pendulum-v1"): (1, {"learning_rate": 1e-3}),
}


def peer(case: int, seed: int) -> float:
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    recipe, task, steps, episodes = CASES[case]
    envs, arguments = ZOO[recipe, task]
    algorithm = getattr(sb3, recipe.upper())
    model = algorithm("MlpPolicy", make_vec_env(task, envs, seed), seed=seed, **arguments)
    return float(evaluate_policy(model.learn(steps), make_vec_env(task, 8, seed), episodes)[0])


def timed(*arguments: object) -> tuple[dict, float]:
    began, command = time.monotonic(), [sys.executable, *map(str, arguments)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return json.loads(printed), time.monotonic() - began


def compare(case: int, seed: int) -> str:
    recipe, task, steps, episodes = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--env", task, "--steps", steps, "--eval-episodes", episodes, "--seed", seed]
        ours, seconds = timed(
            "-m", "rl_cluster", "train", recipe, *flags, "--out", folder, "--json"
        )
    theirs, their_seconds = timed(__file__, "--peer", case, "--seeds", seed)
    return (
        f"{recipe} {task} seed {seed}: ours {ours['score']['mean']:.0f} in {seconds:.0f} s, "
        f"Stable-Baselines3 {theirs['mean']:.0f} in {their_seconds:.0f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    parser.add_argument("--peer", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.peer is not None:
        print(json.dumps({"mean": peer(given.peer, given.seeds[0])}))
    else:
        for case in given.cases:
            for seed in given.seeds:
                print(compare(case, seed), flush=True)
