"""The adapters give our own numbers, and refuse what cannot work. Nothing here starts Ray."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms import APPOConfig, DQNConfig, PPOConfig
from ray.rllib.algorithms.cql import CQLConfig
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.models import ModelCatalog

from rl_repr import ConfigError
from rl_repr.agents.registry import build_agent
from rl_repr.compute.seeding import draw_seed
from rl_repr.envs.group import EnvGroup
from rl_repr.networks.layers import to_unit_range
from rl_repr.objectives import Context
from rl_repr.recipes.resolution import resolve
from rl_repr.rllib import configure
from rl_repr.rllib.auxiliary import HISTORY, PAIRED, PAIRS
from rl_repr.rllib.environment import StackedEnv
from rl_repr.rllib.refusals import PRIVATE
from under_rllib import OLD_STACK, SMALL, plain_config, small_config

pytestmark = pytest.mark.slow

B = 6


def adapter(pairing, **arguments):
    """The module or the old stack's model, as RLlib builds it, and its settings and shapes."""
    config = small_config(pairing, **arguments)
    env = StackedEnv(config.env_config)
    spaces = env.observation_space, env.action_space
    if "old" in pairing:
        model = ModelCatalog.get_model_v2(*spaces, spaces[1].n, config.model, "torch")
        return model, *model.method.fitted(*spaces, whole_history=True)
    module = config.get_rl_module_spec(env=env).build()
    return module, *module.model_config["rl_repr"].fitted(*spaces)


def native_agent(config, spec, **agent):
    changes = {"precision": "fp32", "agent": config.agent.model_copy(update=agent)}
    return build_agent(config.model_copy(update=changes), spec, torch.device("cpu"))


def observations(stacks):
    return stacks.flatten(1, 2).permute(0, 2, 3, 1)


def transitions(config, spec):
    """[B, F + 1, C, H, W] frames, and the same as RLlib's batch. The third step is terminal."""
    frames = torch.randint(256, (B, config.env.frame_stack + 1, *spec.frame_shape)).byte()
    actions = torch.rand(B, spec.actions) if spec.continuous else torch.randint(spec.actions, (B,))
    return frames, {
        Columns.OBS: observations(frames[:, :-1]),
        Columns.NEXT_OBS: observations(frames[:, 1:]),
        Columns.ACTIONS: actions,
        Columns.REWARDS: torch.zeros(B),
        Columns.TERMINATEDS: torch.arange(B) == 2,
    }


def auxiliary_loss(module, batch):
    torch.manual_seed(0)
    if hasattr(module, "custom_loss"):
        return module.custom_loss([torch.zeros(())], batch)[0]
    return module.auxiliary_loss(batch)[0]


@pytest.mark.parametrize("pairing", ["psrl PPO", "psrl old-PPO", "psrl DQN", "psrl SAC"])
def test_psrls_loss_is_the_native_one(pairing):
    module, config, spec = adapter(pairing)
    agent = native_agent(
        config, spec, **{"dueling": False, "noisy_sigma": 0} if "DQN" in pairing else {}
    )
    ours = module.network.psrl if "PPO" in pairing else module.psrl
    ours.objectives.load_state_dict(agent.objectives.state_dict())
    ours.host.encoder.load_state_dict(agent.host.encoder.state_dict())
    if "DQN" in pairing:
        ours.host.head.hidden.load_state_dict(agent.host.head.advantage.hidden.state_dict())
    else:
        ours.host.head.load_state_dict(agent.host.head.state_dict())

    frames, batch = transitions(config, spec)
    actions = agent.host.action_vectors(batch[Columns.ACTIONS][:, None])
    context = Context(agent.host, frames, actions, torch.zeros(B, 1), torch.arange(B)[:, None] != 2)
    torch.manual_seed(0)
    native = agent.objectives.add_to(torch.zeros(B), context)[0].mean()
    assert native != 0
    torch.testing.assert_close(auxiliary_loss(module, batch), native)


@pytest.mark.parametrize("pairing", ["psrl PPO", "psrl old-PPO", "psrl DQN", "psrl SAC"])
def test_padding_and_what_follows_an_episodes_end_add_no_psrl_loss(pairing):
    module, config, spec = adapter(pairing)
    _, batch = transitions(config, spec)
    loss = auxiliary_loss(module, batch)

    padded = {key: torch.cat([x, x[:1].flip(-1)]) for key, x in batch.items()}
    padded[Columns.LOSS_MASK] = torch.arange(B + 1) < B
    padded[Columns.NEXT_OBS][2] = 255
    torch.testing.assert_close(auxiliary_loss(module, padded), loss)
    padded[Columns.NEXT_OBS][3] = 255
    assert not torch.isclose(auxiliary_loss(module, padded), loss)
    assert auxiliary_loss(module, batch | {Columns.TERMINATEDS: torch.ones(B).bool()}) == 0
    assert auxiliary_loss(module, batch | {Columns.LOSS_MASK: torch.zeros(B).bool()}) == 0


def test_tempals_loss_is_the_native_one_and_leaves_out_padding_and_first_steps():
    module, config, spec = adapter("tempal PPO")
    agent = native_agent(config, spec)
    module.network.policy.load_state_dict(agent.policy.state_dict())
    pairs = torch.randint(256, (B + 2, 2, *spec.frame_shape)).byte()
    rows = torch.arange(B + 2)
    batch = {PAIRS: pairs, PAIRED: rows != B, Columns.LOSS_MASK: rows != B + 1}
    torch.manual_seed(0)
    native = agent.align(pairs[:B])["loss"]
    torch.testing.assert_close(auxiliary_loss(module, batch), native)


def test_the_old_stacks_tempal_pairs_frames_of_one_episode_with_the_native_loss():
    model, config, spec = adapter(
        "tempal old-PPO", settings={"tempal.window": 1, "tempal.shift": 0}
    )
    agent = native_agent(config, spec)
    model.network.policy.load_state_dict(agent.policy.state_dict())
    frames = torch.randint(256, (B + 1, 16, *spec.frame_shape)).byte()
    frames[0, :-2] = frames[B, :-1] = 0  # an episode's second step, and a first
    loss = auxiliary_loss(model, {Columns.OBS: observations(frames)})
    torch.testing.assert_close(loss, agent.align(frames[:B, -2:])["loss"])


@pytest.mark.parametrize("whole_games", [False, True])
def test_the_history_is_the_native_one_when_acting_and_learning_across_a_cut(whole_games):
    config = small_config("tempal PPO", "Recall", settings={"tempal.history_length": 6})
    env = StackedEnv(config.env_config | {"whole_games": whole_games})
    modules = config.get_multi_rl_module_spec(env=env).build()
    module = modules["default_policy"]
    acting = config.build_env_to_module_connector(env)
    learning = config.build_learner_connector(env.observation_space, env.action_space)
    deep = StackedEnv(config.env_config | {"whole_games": whole_games, "frames": 6})

    (observation, info), (stack, _) = env.reset(seed=1), deep.reset(seed=1)
    episode, chunks, acted, native = SingleAgentEpisode(), [], [], []
    episode.add_env_reset(observation, info)
    for step in range(25 if whole_games else 11):
        acted.append(
            acting(rl_module=module, batch={}, episodes=[episode], explore=True, shared_data={})[
                HISTORY
            ]
        )
        frames = to_unit_range(torch.tensor(stack).permute(2, 0, 1)[:, None])
        native.append(module.network.policy.embedder(frames).detach())
        (observation, reward, terminated, _, info), stack = env.step(0), deep.step(0)[0]
        episode.add_env_step(observation, 0, reward, info, terminated=terminated)
        if step in (1, 7):
            chunks.append(episode)
            episode = episode.cut(len_lookback_buffer=config.episode_lookback_horizon)
            chunks[-1].id_ += f"_{step}"

    chunks = [chunk.to_numpy() for chunk in (*chunks, episode)]
    learnt = learning(rl_module=modules, batch={}, episodes=chunks, shared_data={})[
        "default_policy"
    ]
    torch.testing.assert_close(torch.cat(acted), torch.stack(native))
    torch.testing.assert_close(learnt[HISTORY], torch.stack(native))
    assert learnt[PAIRED].tolist() == [step % 11 > 0 for step in range(len(native))]


def test_an_atari_game_is_ours_with_a_life_an_episode_and_the_raw_score_at_its_end():
    config = resolve("psrl", settings={"env.id": "MsPacman"}).env
    with closing(StackedEnv({"id": "MsPacman"})) as env:
        observation, _ = env.reset(seed=0)
        seed = draw_seed(gym.utils.seeding.np_random(0)[0])
        group, rewards, lives, info = EnvGroup(config, [seed]), [], 0, {}
        while "game_score" not in info:
            assert np.array_equal(observation, group.stacks[0, :, 0].transpose(1, 2, 0))
            observation, reward, terminated, truncated, info = env.step(3)
            step = group.step(0, 3)
            assert (terminated, truncated) == (step.terminal, False)
            assert np.array_equal(observation[..., -1], step.frame[0])
            rewards.append(reward)
            if terminated:
                lives, (observation, _) = lives + 1, env.reset()
    assert (observation.shape, lives, max(rewards)) == ((84, 84, 4), 3, 1)
    assert info["game_score"] == step.game.score >= 10 * sum(rewards)


def test_another_tasks_rewards_are_not_clipped():
    with closing(StackedEnv({"id": "scripted:Lives-v0"})) as env:
        env.reset(seed=0)
        assert [env.step(0)[1] for _ in range(4)] == [0, 0, 0, 7]


def test_a_dmcontrol_task_has_its_papers_repeat_and_ends_by_a_time_limit():
    settings = {"env.frame_size": 32, "env.render_quality": "fast", "env.max_episode_frames": 24}
    with closing(StackedEnv({"id": "cartpole-swingup", "settings": settings})) as env:
        assert env.reset(seed=0)[0].shape == (32, 32, 9)
        ends = [env.step(np.ones(1, np.float32))[2:4] for _ in range(3)]
    assert ends == [(False, False), (False, False), (False, True)]


def own_env(config=None):
    return (config or PPOConfig()).environment("Mine-v0")


@pytest.mark.parametrize(
    ("config", "method", "arguments", "reason"),
    [
        (plain_config("DQN"), "tempal", {}, "without the history"),
        (plain_config("SAC"), "tempal", {}, "without the history"),
        (own_env(APPOConfig()), "psrl", {}, "no adapter for APPO"),
        (own_env(CQLConfig()), "psrl", {}, "no adapter for CQL"),
        (plain_config("PPO"), "prsl", {}, "the nearest is 'psrl'"),
        (plain_config("DQN").training(n_step=3), "psrl", {}, "very next frame"),
        (plain_config("SAC").training(n_step=(1, 5)), "psrl", {}, "very next frame"),
        (plain_config("SAC").training(twin_q=False), "psrl", {}, "twin_q=True"),
        (plain_config("SAC", "Pong"), "psrl", {}, "discrete actions"),
        (plain_config("DQN", "Reach"), "psrl", {}, "continuous actions"),
        (plain_config("PPO", "Reach"), "psrl", {}, "continuous actions"),
        (plain_config("PPO", "Pongg"), "psrl", {}, "the nearest is 'Pong'"),
        (own_env(DQNConfig().api_stack(**OLD_STACK)), "psrl", {}, "serve PPO alone"),
        (plain_config("PPO").learners(num_learners=2), "psrl", {}, "num_learners"),
        (plain_config("PPO").rl_module(model_config={"use_lstm": True}), "psrl", {}, "recurrent"),
        (plain_config("PPO").multi_agent(policies={"a", "b"}), "psrl", {}, "multi-agent"),
        (plain_config("PPO").environment(env_config={"frames": 2}), "psrl", {}, "remove 'frames'"),
        (plain_config("PPO"), "psrl", {"settings": {"agent.discount": 0.9}}, "config.training"),
        (plain_config("PPO"), "tempal", {"settings": {"tempal.pairs": 8}}, "does not apply"),
        (plain_config("PPO"), "psrl", {"settings": {"encoder.fusion": "early"}}, "each frame"),
        (plain_config("PPO"), "psrl", {"weight": -1}, "0 or more"),
        (plain_config("PPO"), "psrl", {"frozen": True}, "random encoder"),
        (PPOConfig(), "psrl", {}, "Name the environment first"),
        (own_env(), "psrl", {}, "how many frames"),
        (own_env(), "psrl", {"settings": SMALL}, "only to our environments"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(config, method, arguments, reason):
    with pytest.raises(ConfigError, match=reason):
        configure(config, method, **arguments)


def test_each_private_name_that_we_read_still_shows_a_users_own_part():
    theirs = [
        plain_config("SAC").rl_module(rl_module_spec=RLModuleSpec()),
        plain_config("SAC").env_runners(env_to_module_connector=FlattenObservations),
        plain_config("SAC").learners(learner_connector=FlattenObservations),
        plain_config("SAC").learners(learner_class=object),
    ]
    for config, name in zip(theirs, PRIVATE.values(), strict=True):
        with pytest.raises(ConfigError, match=f"its own {name}, which"):
            configure(config, "psrl")


def test_a_users_own_environment_must_give_the_stacks_that_were_promised():
    original = own_env()
    config = configure(original, "psrl", settings={"env.frame_stack": 2})
    assert original.rl_module_spec.module_class is not config.rl_module_spec.module_class

    def module(shape, dtype=np.uint8):
        spaces = {"default_policy": (gym.spaces.Box(0, 255, shape, dtype), gym.spaces.Discrete(5))}
        return config.get_rl_module_spec(spaces=spaces).build()

    output = module((64, 64, 6)).forward_inference({Columns.OBS: torch.zeros(3, 64, 64, 6).byte()})
    assert output[Columns.ACTION_DIST_INPUTS].shape == (3, 5)
    for shape, dtype, reason in [
        ((64, 64, 5), np.uint8, "not those of 2 frames"),
        ((64, 64, 2), np.float32, "as bytes"),
        ((2, 64, 64), np.uint8, "channels last"),
    ]:
        with pytest.raises(ConfigError, match=reason):
            module(shape, dtype)
