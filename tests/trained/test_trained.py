"""A run's policy and encoder away from it: loaded, and exported."""

import json
import os
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import rl_cluster
import rl_repr
from rl_repr.agents.frame_cache import shift_in
from rl_repr.agents.policy import Player
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.envs import make_env
from rl_repr.envs.group import EnvGroup
from rl_repr.errors import BadData
from rl_repr.recipes.resolution import resolve
from rl_repr.trained import onnx_graph
from rl_repr.trained.saved_run import SavedRun

RUNS = {
    "lives": ("psrl", "Catch", {"agent.eval_epsilon": 0.3, "env.frame_size": 44}),
    "padded": ("der", "Catch", {"env.frame_size": 40}),
    "history": ("tempal", "Breakout", {"env.max_episode_frames": 600}),
    "history alone": ("tempal", "Recall", {"tempal.branches": "history", "env.padding": "repeat"}),
    "crop and bounds": ("rad", "Reach", {"augmentation": "crop"}),
    "state": ("sac-state", "cartpole-swingup", {"env.max_episode_frames": 40}),
}


@pytest.fixture(scope="module")
def trained(train):
    @cache
    def directory(name):
        recipe, env, settings = RUNS[name]
        return train(recipe, env=env, steps=208, eval_episodes=1, settings=settings).directory

    return directory


@pytest.mark.parametrize("name", RUNS)
def test_a_loaded_policy_plays_the_game_that_evaluation_played(trained, name, monkeypatch):
    directory, evaluated, step = trained(name), [], EnvGroup.step_together
    monkeypatch.setattr(
        EnvGroup, "step_together", lambda *given: evaluated.append(given[2][0]) or step(*given)
    )
    [score] = rl_cluster.evaluate(directory, seed=3, quiet=True)["returns"]

    policy, actions, rewards, over = rl_repr.load_policy(directory, seed=3), [], [], False
    env = policy.make_env()
    observation, info = env.reset(seed=draw_seed(stream(3, "evaluation env")))
    while not over:
        assert observation in env.observation_space
        actions.append(policy.act(observation, info))
        assert actions[-1] in env.action_space
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        rewards.append(reward)
        over = terminated or truncated
    own_action = SavedRun(directory).env.own_action
    np.testing.assert_array_equal(actions, [own_action(action) for action in evaluated])
    assert sum(rewards) == pytest.approx(score, rel=1e-12)  # `sum` compensates from 3.12 on


@pytest.mark.parametrize("grey", [True, False])
def test_a_whole_atari_screen_becomes_the_frame_that_training_saw(grey):
    settings = {"env.id": "MsPacman", "env.noop_max": 0, "env.action_repeat": 1}
    ours = make_env(resolve("der", settings=settings | {"env.grayscale": grey}).env)
    stock = gym.make("ale_py:ALE/MsPacman-v5", frameskip=1, repeat_action_probability=0)
    ours.reset(0), stock.reset(seed=0)
    for _ in range(300):
        frame, screen = ours.step(2).frame, stock.step(2)[0]
    assert np.abs(ours.to_frame(screen).astype(int) - frame).max() <= 1
    np.testing.assert_array_equal(ours.to_frame(ours.observation), frame)


@pytest.mark.parametrize(
    ("name", "observation"),
    [
        ("history", np.zeros((4, 84, 84), np.uint8)),
        ("history", np.zeros((84, 84))),
        ("lives", np.zeros((84, 84), np.uint8)),
        ("state", np.zeros(4)),
    ],
)
def test_an_observation_of_another_kind_is_refused(trained, name, observation):
    with pytest.raises(BadData):
        rl_repr.load_policy(trained(name)).act(observation)


def test_an_encoder_gives_the_latents_that_the_policy_acts_on(trained):
    run = SavedRun(trained("crop and bounds"))
    encoder, group = rl_repr.load_encoder(run.directory), EnvGroup(run.config.env, [5])
    observations, latents = [], []
    for _ in range(4):
        observations.append(group._envs[0].observation)
        stack = torch.from_numpy(group.stacks[..., 8:-8, 8:-8]) / 255
        latents.append(run.policy.encoder(stack).latent.flatten())
        group.step(0, np.ones(2))
    np.testing.assert_allclose(encoder.encode(observations), torch.stack(latents), atol=1e-5)

    stacks = torch.from_numpy(group.stacks)
    encoder.requires_grad_()(stacks).sum().backward()
    assert all(parameter.grad is not None for parameter in encoder.parameters())
    with pytest.raises(BadData, match="takes uint8"):
        encoder(stacks / 255)


@pytest.mark.parametrize("name", ["lives", "history", "crop and bounds"])
def test_an_encoder_can_be_saved_inside_another_model(trained, name):
    encoder = rl_repr.load_encoder(trained(name))
    observation, _ = rl_repr.load_policy(trained(name)).make_env().reset(seed=0)
    copied = pickle.loads(pickle.dumps(encoder))
    np.testing.assert_array_equal(copied.encode([observation]), encoder.encode([observation]))


def test_tempals_encoder_is_that_of_its_history(trained):
    screens = np.random.default_rng(0).integers(256, size=(2, 210, 160, 3), dtype=np.uint8)
    embeddings = rl_repr.load_encoder(trained("history")).encode(screens)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), [1, 1], rtol=1e-5)
    instant = rl_repr.load_encoder(trained("history"), branch="instant")
    assert (embeddings.shape, instant.encode(screens).shape) == ((2, 32), (2, 64 * 7 * 7))
    with pytest.raises(rl_repr.ConfigError, match="only history"):
        rl_repr.load_encoder(trained("history alone"), branch="instant")
    with pytest.raises(rl_repr.ConfigError, match="no encoder"):
        rl_repr.load_encoder(trained("state"))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name == "history" else pytest.mark.slow) for name in RUNS],
)
def test_the_graph_acts_as_the_policy_does(trained, name, cli):
    assert cli("export", trained(name), "--out", "to/agent.onnx").returncode == 0
    assert os.fsencode(Path(rl_repr.__file__).parent) not in Path("to/agent.onnx").read_bytes()
    session = onnx_graph.onnxruntime.InferenceSession("to/agent.onnx")
    names = [output.name for output in session.get_outputs()]
    run = SavedRun(trained(name))
    group = EnvGroup(run.config.env, [1, 2], run.config.clip_spec.history)
    player = Player(run.policy, 2, exploration=None)
    # Ones, since an episode's first step must ignore what the memory held.
    types = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}
    memory = {x.name: np.ones([2, *x.shape[1:]], types[x.type]) for x in session.get_inputs()[2:]}
    for step in range(60):
        inputs = {"frame": group.stacks[:, -1], "first": group.first} | memory
        outputs = dict(zip(names, session.run(names, inputs), strict=True))
        memory = {name: outputs[f"next_{name}"] for name in memory}
        actions, extras = player.act(group.stacks[:, -run.config.env.frame_stack :], group.first)
        expected = [run.env.own_action(action) for action in actions]
        np.testing.assert_allclose(outputs["action"], expected, atol=1e-5)
        if "history" in memory:
            frames = torch.from_numpy(np.concatenate(group.stacks)) / 255
            embedded = run.policy.embedder(frames).view(2, 16, 32)
            np.testing.assert_allclose(memory["history"], embedded, atol=1e-5)
            chances = extras["log_probabilities"]
            np.testing.assert_allclose(outputs["log_probabilities"], chances, atol=1e-5)
        group.step_together([0, 1], actions if step % 2 else actions[::-1])


@pytest.mark.slow
def test_a_graph_that_acts_otherwise_is_not_written(trained, cli, monkeypatch):
    Path("old.onnx").write_text("the earlier one")
    monkeypatch.setattr(onnx_graph, "shift_in", lambda *given: -shift_in(*given))
    done = cli("export", trained("state"), "--out", "old.onnx")
    assert (done.returncode, "nothing was written" in done.stderr) == (2, True)
    assert [file.read_text() for file in Path().iterdir()] == ["the earlier one"]


@pytest.mark.slow
def test_loading_and_exporting_need_no_ray_and_report_to_nobody(trained, tmp_path):
    script = (
        "import sys; sys.modules['ray'] = None; import rl_repr, rl_cluster;"
        "rl_repr.load_encoder(sys.argv[1]); rl_repr.load_policy(sys.argv[1]);"
        "rl_cluster.export(sys.argv[1], out='policy.onnx')"
    )
    # With its telemetry on, onnxruntime keeps an id and its events under the home directory.
    unset = ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    command = [sys.executable, "-c", script, trained("history alone")]
    subprocess.run(command, check=True, env=variables | {"HOME": str(tmp_path)})
    assert not list(tmp_path.rglob(".onnxruntime"))
    metadata = onnx_graph.onnxruntime.InferenceSession("policy.onnx").get_modelmeta()
    assert json.loads(metadata.custom_metadata_map["rl_repr"])["protocol"]["id"] == "Recall"
