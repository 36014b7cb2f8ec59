"""Every pairing under RLlib's own `train`."""

import math
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from ray.rllib.algorithms import Algorithm

import rl_repr.rllib
from rl_repr import ConfigError
from rl_repr.runs.checkpoint import load_newest
from under_rllib import (
    PAIRINGS,
    built,
    learner_of,
    local_ray,  # noqa: F401
    logged,
    plain_config,
    small_config,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("local_ray")]

# Where each pairing keeps the encoder that its loss trains, and the layers that only RL trains.
ENCODER = {"psrl": "encoder.convolutions", "tempal": "embedder.convolutions"}
RL_ONLY = {
    "PPO": ["head.policy", "head.value"],
    "DQN": ["af.", "vf."],
    "SAC": ["actor.layers", "critic.twins.0", "critic.twins.1"],
}


def weights(module):
    named = module.named_parameters()
    return {name: x.detach().clone() for name, x in named if "target" not in name}


def moved(before, after, part):
    names = [name for name in before if part in name]
    assert names, part
    return any(not torch.equal(before[name], after[name]) for name in names)


def train_once(algorithm):
    module, _ = learner_of(algorithm)
    before, result = weights(module), algorithm.train()
    return before, weights(module), logged(result)


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_it_trains_on_a_real_task_with_a_remote_runner_and_is_restored(pairing, tmp_path):
    sac, loss = "SAC" in pairing, f"loss/{pairing.split()[0]}"
    settings = {"env.render_quality": "fast"} if sac else {}
    config = small_config(pairing, "cartpole-swingup" if sac else "Breakout", 1, settings)
    with built(config) as algorithm:
        assert algorithm.env_runner_group.num_healthy_remote_workers() == 1
        _, saved, metrics = train_once(algorithm)
        assert math.isfinite(metrics[loss])
        assert metrics[loss] != 0
        algorithm.save_to_path(tmp_path / "saved") if "old" not in pairing else algorithm.save(
            str(tmp_path / "saved")
        )

    restored = Algorithm.from_checkpoint(str(tmp_path / "saved"))
    try:
        before, after, metrics = train_once(restored)
    finally:
        restored.stop()
    torch.testing.assert_close(before, saved, rtol=0, atol=0)
    assert moved(before, after, ENCODER[pairing.split()[0]])
    assert math.isfinite(metrics[loss])


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_without_the_auxiliary_loss_the_policy_still_moves(pairing):
    method, algorithm_name = pairing.split()
    with built(small_config(pairing, weight=0)) as algorithm:
        before, after, _ = train_once(algorithm)
    assert all(moved(before, after, part) for part in RL_ONLY[algorithm_name[-3:]])
    assert moved(before, after, "encoder.convolutions")
    # PPO never trains TempAl's encoder.
    assert not moved(before, after, "psrl." if method == "psrl" else "embedder.")


@pytest.fixture(scope="module")
def sources(train):
    settings = {"env.frame_size": 44}
    runs = {
        "psrl": train("psrl", steps=210, settings=settings),
        "tempal": train("tempal", settings=settings),
    }
    runs["SAC"] = train(
        "psrl", env="Reach", steps=210, settings=settings | {"encoder.convolutions": "compact"}
    )
    return {name: run.directory for name, run in runs.items()}


def starting_from(sources, pairing, *, frozen):
    """A config whose source run is gone by now, and the arrays of that run's encoder."""
    method, algorithm_name = pairing.split()
    source = shutil.copytree(sources.get(algorithm_name, sources[method]), "source")
    arrays = load_newest(Path(source, "checkpoints")).arrays("networks")
    arguments = {"encoder_from": source, "frozen": frozen, "settings": {"agent.hidden_size": 32}}
    config = rl_repr.rllib.configure(plain_config(algorithm_name), method, **arguments)
    shutil.rmtree(source)
    prefix = f"policy.{ENCODER[method].partition('.')[0]}."
    names = [name for name in arrays if name.startswith(prefix) and not name.endswith("version")]
    return config, {name.removeprefix("policy."): torch.tensor(arrays[name]) for name in names}


def equal_to(arrays, parameters):
    """For each array, whether the one parameter whose name ends like it has its values."""
    found = []
    for name, array in arrays.items():
        (key,) = (key for key in parameters if key.endswith(name))
        found.append(torch.equal(parameters[key], array))
    assert found
    return found


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_an_encoder_of_ours_is_the_start_and_the_auxiliary_loss_alone_moves_it(sources, pairing):
    method, algorithm_name = pairing.split()
    config, ours = starting_from(sources, pairing, frozen=False)
    with built(config) as algorithm:
        owner = learner_of(algorithm)[1]
        name = "loss" if "old" in pairing else "compute_loss_for_module"
        own_loss = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: 0 * own_loss(*args, **kwargs))
        before, after, metrics = train_once(algorithm)
    assert all(equal_to(ours, before))
    assert not any(equal_to(ours, after))
    heads = ["flow.output", "transition", "predictor"] if method == "psrl" else ["embedder.output"]
    assert all(moved(before, after, part) for part in heads)
    assert not any(moved(before, after, part) for part in RL_ONLY[algorithm_name[-3:]])
    assert metrics[f"loss/{method}"] != 0


@pytest.mark.parametrize("pairing", PAIRINGS[:5])
def test_a_frozen_encoder_stays_while_the_policy_moves(sources, pairing):
    config, ours = starting_from(sources, pairing, frozen=True)
    with built(config) as algorithm:
        before, after, _ = train_once(algorithm)
    assert all(equal_to(ours, before) + equal_to(ours, after))
    assert all(moved(before, after, part) for part in RL_ONLY[pairing[-3:]])


def test_an_encoder_that_does_not_fit_is_refused(sources, train):
    for method, source, cause in [
        ("psrl", sources["tempal"], "needs a latent for each frame"),
        ("tempal", sources["psrl"], "no trained encoder"),
        ("psrl", train("psrl", steps=8).directory, "no trained encoder"),
        ("psrl", "nowhere", "holds no checkpoint"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            small_config(f"{method} PPO", encoder_from=source)
    with pytest.raises(ConfigError, match="saw frames of 44 pixels, but these have 52"):
        small_config(
            "psrl PPO", encoder_from=sources["psrl"], settings={"env.frame_size": 52}
        ).build_algo()
    with pytest.raises(ConfigError, match="does not fit these frames"):
        small_config("psrl PPO", encoder_from=sources["SAC"]).build_algo()


def test_training_logs_whole_games_and_evaluation_plays_them():
    config = small_config("tempal PPO").training(train_batch_size_per_learner=128)
    with built(config.evaluation(evaluation_interval=1, evaluation_duration=2)) as algorithm:
        result = algorithm.train()
    training, evaluation = result["env_runners"], result["evaluation"]["env_runners"]
    assert (training["episode_len_mean"], evaluation["episode_len_mean"]) == (4, 40)
    assert training["episode_return_max"] == 1 < training["game_score"]
    assert evaluation["game_score"] == evaluation["episode_return_mean"]


def test_a_later_change_of_n_step_is_caught_too():
    with (
        built(small_config("psrl DQN").training(n_step=3)) as algorithm,
        pytest.raises(ConfigError, match="Set n_step=1"),
    ):
        algorithm.train()


def test_a_custom_model_is_refused_under_an_lstm_or_with_an_unknown_option():
    rl_repr.rllib.register()
    config = plain_config("old-PPO").training(model={"custom_model": "psrl"})
    with pytest.raises(ConfigError, match="unknown key 'wieght'"):
        config.copy().training(model={"custom_model_config": {"wieght": 2}}).build_algo()
    with pytest.raises(ConfigError, match="Stack 16"):
        config.copy().training(model={"custom_model": "tempal"}).build_algo()
    with pytest.raises(ConfigError, match="whole actor-critic for PPO"):
        config.copy().training(model={"use_lstm": True}).build_algo()


@pytest.mark.parametrize("stack", ["current", "old"])
def test_the_examples_run(stack, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / f"examples/rllib_{stack}_stack.py"))
    losses = [line for line in capsys.readouterr().out.splitlines() if "'s loss: " in line]
    assert [math.isfinite(float(line.split()[-1])) for line in losses] == [True, True]


@pytest.mark.parametrize(
    ("method", "env", "size"),
    [pytest.param("psrl", "Catch", 44, marks=pytest.mark.long), ("tempal", "Recall", 36)],
)
def test_ppo_solves_the_toy_task(method, env, size):
    """Of 10, within 40,960 steps. Blind play gets 2 on Catch, and a stack of frames 5 on Recall."""
    config = plain_config("PPO", env).env_runners(num_envs_per_env_runner=8)
    config.training(train_batch_size_per_learner=512, minibatch_size=64, num_epochs=3, lr=5e-4)
    config.training(use_kl_loss=False, clip_param=0.2, entropy_coeff=0.01, lambda_=0.95)
    config.training(vf_loss_coeff=0.5)
    config.evaluation(
        evaluation_interval=8, evaluation_duration=40, evaluation_config={"explore": False}
    )
    settings, score = {"env.frame_size": size, "agent.hidden_size": 128}, 0
    with built(rl_repr.rllib.configure(config, method, settings=settings)) as algorithm:
        while score < 9 and algorithm.iteration < 80:
            results = [algorithm.train() for _ in range(config.evaluation_interval)]
            score = results[-1]["evaluation"]["env_runners"]["episode_return_mean"]
        print(f"{method} scores {score} after {512 * algorithm.iteration} steps")
    assert score >= 9
