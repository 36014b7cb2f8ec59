"""Tune PPO with Optuna, and prune the trials that fall behind. It needs `pip install optuna`."""

import optuna

import rl_cluster


def objective(trial: optuna.Trial) -> float:
    def prune(event: rl_cluster.Event) -> None:
        trial.report(event.score["mean"], event.steps)
        if trial.should_prune():
            raise optuna.TrialPruned

    rate = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
    run = rl_cluster.train(
        "ppo",
        env="Catch",
        preset="smoke",  # for a real search, choose another preset and a budget
        eval_every=100,
        settings={"agent.learning_rate": rate},
        on_evaluation=prune,
        inline=True,
        quiet=True,
    )
    return run.summary["score"]["mean"]


if __name__ == "__main__":
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(objective, n_trials=10)
    print(f"The best trial scored {study.best_value} with {study.best_params}.")
