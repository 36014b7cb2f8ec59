"""Any observation or action space becomes the right arrays, or gets one message naming it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from rl_repr.envs import EnvConfig, make_env
from rl_repr.envs.custom.actions import ActionConverter
from rl_repr.envs.custom.entries import chosen_entries, observation_kind
from rl_repr.envs.custom.observations import ObservationConverter
from rl_repr.envs.group import EnvGroup
from rl_repr.errors import BadData
from rl_repr.recipes.resolution import resolve
from rl_repr.runs.migration import with_later_settings
from spaces import CAMERA, OBSERVATIONS, VECTOR
from unusual import Showing, register

ID = "spaces:Sampled-v0"


def converter(space, **settings):
    found = observation_kind(chosen_entries(space, EnvConfig(id=ID, **settings))[0])
    return ObservationConverter(space, EnvConfig(id=ID, observation=found, **settings))


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (CAMERA, "pixels"),
        (Box(0, 1, (12, 12)), "pixels"),
        (Box(0, 255, (17, 17), np.uint8), "pixels"),
        (Box(0, 255, (7, 7, 3), np.uint8), "grid"),
        (Box(0, 1, (10, 10, 10), bool), "grid"),
        (MultiBinary((19, 19, 2)), "grid"),
        (Box(0, 1, (8, 8, 111), np.int8), "grid"),
        (Box(0, 255, (3, 3, 84, 84), np.uint8), "pixels"),
        (Box(-np.inf, np.inf, (50, 10)), "state"),
        (Box(-1000, 1000, (10, 8)), "state"),
        (Box(0, 2, (3, 3), int), "state"),
        (Box(-np.inf, np.inf, (15, 15)), "state"),
        (Box(-1, 1, (4, 17)), "state"),  # a stack of vectors
        (Box(0, 255, (4, 128), np.uint8), "state"),
        (Tuple([Discrete(3), VECTOR]), "state"),
        (Dict(a=CAMERA, b=CAMERA, words=Text(4)), "pixels"),
        (OBSERVATIONS["Codes"], "grid+state"),
        (OBSERVATIONS["Robot"], "pixels+state"),
    ],
)
def test_the_space_decides_what_the_encoder_sees(space, kind):
    assert observation_kind(chosen_entries(space, EnvConfig(id=ID))[0]) == kind


def test_cameras_lie_side_by_side_and_the_rest_is_one_vector():
    convert = converter(OBSERVATIONS["Robot"], frame_size=4)
    cameras = {"front": np.full((40, 40, 3), [1, 2, 3], np.uint8), "depth": np.full((40, 40), 1.0)}
    frame = convert({"cameras": cameras, "joints": ([7, -8, 9], [0, 1])})
    assert frame["image"].shape == convert.frame_shape == (3, 4, 8)
    assert frame["image"][:, 0, ::4].T.tolist() == [[1, 2, 3], [51, 0, 0]]
    assert frame["vector"].tolist() == [7, -8, 9, 0, 1]
    assert convert.flags == (3, 4)


@pytest.mark.parametrize(
    ("keys", "shape", "vector"),
    [
        ("cameras/front", (3, 84, 84), 0),
        ("cameras", (3, 84, 168), 0),
        ("*/depth, joints/0", (1, 84, 84), 3),
        (["joints"], (5,), 0),
    ],
)
def test_keys_pick_entries(keys, shape, vector):
    convert = converter(OBSERVATIONS["Robot"], keys=keys)
    assert (convert.frame_shape, convert.vector_size) == (shape, vector)


def test_a_grid_keeps_its_cells_and_each_code_its_bits():
    codes = np.zeros((7, 7, 3), np.uint8)
    codes[2, 5] = 5, 0, 128
    frame = converter(OBSERVATIONS["Codes"])({"image": codes, "turn": 2, "mission": "go"})
    assert np.argwhere(frame["image"] == 255).tolist() == [[0, 2, 5], [2, 2, 5], [23, 2, 5]]
    assert frame["vector"].tolist() == [0, 0, 1, 0]


def test_a_discrete_observation_is_one_hot_from_its_start():
    assert converter(OBSERVATIONS["Code"])(4).tolist() == [0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("space", "observation", "cause"),
    [
        (Discrete(5, start=3), 2, "returned 2, not in Discrete"),
        (MultiDiscrete([2, 3]), [2, 0], "not in MultiDiscrete"),
        (VECTOR, [1, 2], "not 3 finite numbers"),
        (Dict(a=VECTOR), {"b": [1, 2, 3]}, "lacks the entry a"),
        (Box(0, 3, (7, 7), int), np.full((7, 7), 4), "from 4 to 4, but"),
        (Box(0, 3, (7, 7), int), np.full((7, 7), 0.5), "says whole numbers"),
    ],
)
def test_an_observation_that_cannot_be_stored_is_named(space, observation, cause):
    with pytest.raises(BadData, match=cause):
        converter(space)(observation)


@pytest.mark.parametrize(
    ("space", "setting", "cause"),
    [
        (gym.spaces.Sequence(Discrete(2)), "seed=0", "observes Sequence(Discrete(2)"),
        (Dict(a=VECTOR, g=gym.spaces.Graph(VECTOR, None)), "seed=0", "as its entry g"),
        (Text(4), "seed=0", "observes Text("),
        (Dict(a=VECTOR, b=VECTOR), "env.keys=c", "names 'c', but"),
        (VECTOR, "env.observation=pixels", "env.pixels=true"),
        (VECTOR, "objectives.spr={}", "env.pixels=true"),
        (VECTOR, "env.pixels=true", 'needs the render_mode "rgb_array"'),
        (VECTOR, "env.wrappers=Nothing", "Cannot load 'Nothing' of env.wrappers"),
        (VECTOR, "env.wrappers=GrayscaleObservation", "GrayscaleObservation of env.wrappers fail"),
        (VECTOR, "augmentation=shift", "cannot be augmented"),
        (VECTOR, "env.kwargs.size=3", "unexpected keyword argument 'size'"),
    ],
)
def test_an_unsupported_space_gets_one_message_before_workers(
    cli, monkeypatch, space, setting, cause
):
    monkeypatch.setattr("rl_cluster.api.start.open_runtime", lambda *_: pytest.fail("it started"))
    result = cli("train", "ppo", "--env", register(monkeypatch, lambda: Showing(space)), setting)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert cause in result.stderr


def test_one_line_says_that_text_is_left_out(cli):
    arguments = ["--inline", "--steps", 8, "--preset", "smoke", "env.kwargs.sees=Codes"]
    said = cli("train", "ppo", "--env", ID, *arguments).stderr
    assert len([line for line in said.splitlines() if "mission is text" in line]) == 1


def test_actions_start_where_their_space_does():
    assert ActionConverter(Discrete(3, start=-1), ID)(0) == -1
    grid = MultiDiscrete([[2, 3], [4, 5]], start=[[5, 0], [0, -2]])
    assert ActionConverter(grid, ID)(np.array([1, 2, 3, 0])).tolist() == [[6, 2], [3, -2]]
    assert ActionConverter(MultiBinary(2), ID)(np.array([1, 0])) in MultiBinary(2)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ([1, 0, 1], "must be 5 flags"),
        ([0, -np.inf, 0, 0, 0], "must be 5 flags"),
        ([1, 1, 0, 0, 0], "allows no action"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_named(mask, cause):
    with pytest.raises(BadData, match=cause):
        ActionConverter(MultiDiscrete([2, 3]), ID).mask(mask)


def test_a_mask_may_allow_nothing_once_the_game_is_over():
    assert ActionConverter(Discrete(2), ID).mask([0, 0], over=True).all()


def test_repeats_and_no_ops_stop_at_a_mask():
    kwargs = {"masks": "info", "steps": 50}
    config = EnvConfig(id=ID, kwargs=kwargs, action_repeat=5, noop_max=5)
    env, rng, steps = make_env(config), np.random.default_rng(0), 1
    env.reset(0)
    while not env.step(env.spec.random_action(rng, env.mask)).truncated:  # it raises if it must
        steps += 1
    assert 10 < steps < 45


def test_a_game_keeps_the_numbers_of_its_last_info():
    group = EnvGroup(EnvConfig(id=ID, kwargs={"steps": 3}), [0])
    assert [group.step(0, 0).game for _ in range(3)][-1].info == {"is_success": 1, "length": 3}


@pytest.mark.parametrize("name", ["CatchByFeel", "ReachByFeel"])
def test_a_toy_by_feel_shows_its_own_place_only_in_the_vector(name):
    config, frames = resolve("ppo", settings={"env": name}).env, []
    for action in (1, 2) if name == "CatchByFeel" else (np.ones(2), -np.ones(2)):
        env = make_env(config)
        env.reset(0)
        frames.append(env.step(action).frame)
    assert np.array_equal(frames[0]["image"], frames[1]["image"])
    assert not np.array_equal(frames[0]["vector"], frames[1]["vector"])


def test_a_released_run_goes_on_without_masks_or_statistics():
    stored = {"env.id": "mine:Env", "env.observation": "state"}
    added = {"env.masks": False, "env.normalize": False, "env.keys": ["*"]}
    assert with_later_settings(stored) == stored | added
    now = stored | {"env.masks": True, "env.normalize": True}
    assert with_later_settings(now) == now
    words = ObservationConverter(
        Dict(a=VECTOR, b=Text(4)), EnvConfig(id=ID, observation="state", keys=["*"])
    )
    assert words.frame_shape == (3 + 4,)
