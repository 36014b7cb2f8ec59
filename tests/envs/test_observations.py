"""Nothing of a user's observations is lost on the way in, or else the run is refused."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

import rl_cluster
import rl_repr
from rl_cluster.api.check import checked_spec
from rl_repr import ConfigError
from rl_repr.envs import EnvConfig, make_env
from rl_repr.envs.custom.frames import FrameConverter
from rl_repr.envs.custom.observations import ObservationConverter
from rl_repr.envs.images import as_rgb, to_frame
from rl_repr.recipes.resolution import resolve
from rl_repr.runs.migration import with_later_settings
from unusual import Showing, box, register, stacked

FLOAT32_MAX = np.finfo(np.float32).max


def converter(space, **settings):
    return FrameConverter(space, EnvConfig(id="mine:Env", **settings))


def with_depth(high):
    return gym.spaces.Box(0, np.full((12, 12, 4), high, np.float32))


@pytest.mark.parametrize(
    ("make", "axes"),
    [
        *[(lambda n=n: stacked(n, (20, 24)), [0]) for n in (2, 3, 4, 8)],
        (lambda: stacked(8, (6, 7)), [0]),
        (lambda: stacked(4, (4, 4)), [0]),
        (lambda: stacked(4, (20, 24, 1)), [0, 3]),
        (lambda: stacked(4, (20, 24, 3)), [0, 3]),
        (lambda: stacked(2, (3, 20, 24)), [0, 1]),
        *[(lambda n=n: Showing(box((10, 10, n), 1, bool)), [2]) for n in (4, 6, 7, 10)],
        (lambda: Showing(box((3, 4, 4))), [0]),
        (lambda: Showing(box((4, 84, 84))), [0]),
        (lambda: Showing(with_depth([255, 255, 255, 0.5])), [2]),
        (lambda: Showing(with_depth([1, 1, 1, 5000])), [2]),
    ],
)
def test_each_plane_is_one_channel_and_changes_the_features(monkeypatch, make, axes):
    settings = {"env.frame_stack": 1, "env.observation": "pixels"}
    config = resolve("der", settings={"env.id": register(monkeypatch, make)} | settings)
    env = make_env(config.env)
    space, encoder = env.own_spaces()[0], config.build_encoder(env.spec)
    frames = [env.to_frame(np.zeros(space.shape, space.dtype))]
    for plane in np.ndindex(*(space.shape[axis] for axis in axes)):
        where = tuple(dict(zip(axes, plane, strict=True)).get(a, slice(None)) for a in range(4))
        lit = np.zeros(space.shape, space.dtype)
        lit[where[: lit.ndim]] = space.high[where[: lit.ndim]]
        frames.append(env.to_frame(lit))

    frames = np.array(frames)
    assert frames.shape[1:] == env.spec.frame_shape
    assert (frames[1:] == 255 * np.eye(len(frames) - 1)[..., None, None]).all()
    features = encoder(torch.from_numpy(frames[:, None]) / 255).latent.flatten(1)
    assert len(features.unique(dim=0)) == len(frames)


def test_rows_and_columns_keep_their_places():
    image = np.random.default_rng(0).integers(256, size=(2, 5, 6, 6), dtype=np.uint8)
    for given in (image, image.transpose(0, 2, 3, 1)):
        assert (converter(box(given.shape), frame_size=6)(given) == np.concatenate(image)).all()
    flags = ObservationConverter(gym.spaces.MultiBinary((6, 6, 2)), EnvConfig(id="mine:Env"))
    assert flags(np.ones((6, 6, 2), np.int8)).min() == 255


@pytest.mark.parametrize("size", [32, 64, 84, 100])
def test_resizing_skips_no_row_or_column(size):
    for side in range(1, 260):
        # Each line of the diagonal has one cell lit, and only the other side is resized.
        diagonal = 255 * np.eye(side, dtype=np.uint8)
        for start in range(0, side, size):
            lines = np.zeros((size, side, 1), np.uint8)
            lit = diagonal[start : start + size]
            lines[: len(lit), :, 0] = lit
            assert to_frame(lines, size, grey=False)[0, : len(lit)].any(axis=1).all()
            turned = lines.transpose(1, 0, 2)
            assert to_frame(turned, size, grey=False)[0, :, : len(lit)].any(axis=0).all()


@pytest.mark.parametrize("shape", [(3, 20, 3), (8, 10, 12), (20, 3, 3), (2, 8, 10, 12)])
def test_an_unclear_channel_axis_is_refused_until_it_is_named(shape):
    with pytest.raises(ConfigError, match=r"Set env\.channels=first or env\.channels=last"):
        converter(box(shape))
    frames = np.prod(shape[:-3])
    assert converter(box(shape), channels="first").frame_shape[0] == frames * shape[-3]
    assert converter(box(shape), channels="last").frame_shape[0] == frames * shape[-1]


def test_grayscale_merges_only_colours(monkeypatch):
    for shape in ((20, 20), (20, 20, 3)):
        env_id = register(monkeypatch, lambda shape=shape: stacked(3, shape))
        assert make_env(EnvConfig(id=env_id, grayscale=True)).spec.frame_shape[0] == 3
    with pytest.raises(ConfigError, match=r"env\.grayscale would merge .* keep them all\.$"):
        converter(box((10, 10, 7)), grayscale=True)
    with pytest.raises(ConfigError, match=r"env\.channels=picture if they are RGBA"):
        converter(box((10, 10, 4)), grayscale=True)


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((89, 30, 4), 2), ((4, 89, 30), 0), ((3, 4, 4), 2)])
def test_a_picture_is_what_pillow_makes_of_its_colours(shape, axis, grey):
    given = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    colours = Image.fromarray(np.moveaxis(given, axis, 2)[..., :3]).convert("L" if grey else "RGB")
    expected = np.atleast_3d(colours.resize((84, 84), Image.Resampling.BOX)).transpose(2, 0, 1)
    found = converter(box(shape), channels="picture", grayscale=grey)(given)
    np.testing.assert_array_equal(found, expected)


def test_a_picture_has_one_range_and_at_most_four_channels():
    space = with_depth([1, 1, 1, 5])
    assert converter(space, channels="picture")(space.high)[:, 0, 0].tolist() == [51] * 3
    with pytest.raises(ConfigError, match="no grey, RGB or RGBA picture"):
        converter(box((10, 10, 7)), channels="picture")


def test_a_run_from_before_the_setting_reads_its_frames_as_a_picture():
    stored = {"env.id": "mine:Env", "env.frame_size": 84}
    assert with_later_settings(stored)["env.channels"] == "picture"
    assert with_later_settings(stored | {"env.channels": "auto"})["env.channels"] == "auto"
    for other in (stored | {"env.id": "Pong"}, {"env.id": "mine:Env", "env.observation": "state"}):
        assert "env.channels" not in with_later_settings(other)


def noise(high, dtype=np.float32, shape=(12, 12)):
    return lambda rng, _: (rng.random(shape) * high).astype(dtype)


def sprite(value, dtype=np.float32, shape=(12, 12)):
    def draw(_, steps):
        frame = np.zeros(shape, dtype)
        frame[steps % 12, 0] = value
        return frame

    return draw


def then(first, steps, second):
    return lambda rng, step: (first if step < steps else second)(rng, step)


BYTES, FLOATS = box((12, 12)), box((12, 12), 255, np.float32)
UNIT_IN_BYTES = "from 0.0 to 1.0, but its observation_space says 0.0 to 255.0"


@pytest.mark.parametrize(
    ("space", "draw", "cause"),
    [
        (BYTES, sprite(1), UNIT_IN_BYTES),
        (BYTES, sprite(1, bool), UNIT_IN_BYTES),
        (BYTES, then(sprite(0), 1, sprite(1)), UNIT_IN_BYTES),
        (BYTES, then(sprite(0, np.uint8), 300, sprite(1)), UNIT_IN_BYTES),
        (BYTES, then(sprite(255, np.uint8), 1, sprite(1)), UNIT_IN_BYTES),
        (BYTES, then(sprite(1), 1, sprite(0)), UNIT_IN_BYTES),
        (BYTES, sprite(0), "their scale is unknown"),
        (BYTES, sprite(-1), "from -1.0 to 0.0, but"),
        (FLOATS, sprite(1), UNIT_IN_BYTES),
        (box((12, 12), 1, np.float32), sprite(200), "to 200.0, but its observation_space says"),
        (box((12, 12), 2**15 - 1, np.int16), sprite(255, np.int16), "says 0.0 to 32767.0"),
        (box((12, 12), 2**31 - 1, np.int32), sprite(255, np.int32), "to 255.0, but"),
        (box((12, 12), 2**31 - 1, np.int32), sprite(0, np.int32), "says 0.0 to 2147483647.0"),
        (box((12, 12), FLOAT32_MAX, np.float32), then(sprite(0), 9, sprite(1)), "to 1.0, but"),
        (gym.spaces.Box(-FLOAT32_MAX, FLOAT32_MAX, (12, 12)), sprite(9), "says -3.402823466e+38"),
        (gym.spaces.Box(-np.inf, np.inf, (12, 12)), sprite(9), "to 9.0, but"),
        (with_depth(255), noise([255, 255, 255, 1], shape=(12, 12, 4)), "in channel 3, but"),
        (with_depth([255, 255, 255, 1]), sprite(2, shape=(12, 12, 4)), "in channel 3, but"),
    ],
)
def test_a_lost_picture_is_refused_at_start(cli, monkeypatch, space, draw, cause):
    monkeypatch.setattr("rl_cluster.api.start.open_runtime", lambda *_: pytest.fail("it started"))
    env_id = register(monkeypatch, lambda: Showing(space, draw))
    result = cli("train", "der", "--env", env_id, "--out", "run", "env.frame_size=40")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert env_id in result.stderr
    assert cause in result.stderr
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("space", "draw"),
    [
        (BYTES, sprite(0, np.uint8)),
        (BYTES, sprite(1, np.uint8)),
        (BYTES, sprite(200)),
        (FLOATS, sprite(0)),
        (FLOATS, noise(5)),
        (FLOATS, then(noise(1), 300, noise(255))),
        (box((12, 12), 1, np.float32), noise(0.05)),
        (box((12, 12), 2**16 - 1, np.uint16), noise(9000, np.uint16)),
        (box((12, 12, 3), 255, np.float32), noise([255, 9, 0.5], shape=(12, 12, 3))),
        (with_depth(255), sprite([255, 255, 255, 1], shape=(12, 12, 4))),
        (with_depth([255, 255, 255, 1]), noise([255, 255, 255, 1], shape=(12, 12, 4))),
    ],
)
def test_dark_frames_and_floats_in_their_range_are_accepted(monkeypatch, space, draw):
    env_id = register(monkeypatch, lambda: Showing(space, draw))
    config = resolve("der", settings={"env.id": env_id, "env.observation": "pixels"})
    assert checked_spec(config).frame_shape[1:] == (84, 84)


@pytest.mark.parametrize(
    ("high", "dtype"),
    [
        *[(np.finfo(kind).max, kind) for kind in (np.float16, np.float32, np.float64)],
        (FLOAT32_MAX, np.float64),
        (2**31 - 1, np.float32),
    ],
)
def test_a_types_largest_value_is_no_action_bound(monkeypatch, high, dtype):
    actions = gym.spaces.Box(-1, np.array([1, high], dtype), dtype=dtype)
    with pytest.raises(ConfigError, match="Give the Box finite bounds"):
        make_env(EnvConfig(id=register(monkeypatch, lambda: Showing(actions=actions))))


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 12])
def test_every_plane_shows_in_a_colour_of_its_own(count):
    planes = np.concatenate([np.eye(count), np.ones((count, 1)), np.zeros((count, 1))], axis=1)
    shown = as_rgb(255 * planes[:, None].astype(np.uint8))[0]
    assert len(np.unique(shown[:count], axis=0)) == count
    assert shown[:count].max(axis=1).tolist() == [255] * count
    assert shown[count:].tolist() == [[255] * 3, [0] * 3]
    np.testing.assert_allclose(as_rgb(planes[:, None])[0], shown / 255, atol=1 / 255)


def test_a_video_shows_true_colours_and_the_newest_frame():
    stack = np.random.default_rng(0).integers(255, size=(2, 9, 9, 4), dtype=np.uint8)
    stack[..., 3] = 255
    np.testing.assert_array_equal(converter(box(stack.shape)).picture(stack), stack[1, ..., :3])


@pytest.mark.parametrize(("name", "channels"), [("Stacked", 4), ("Grid", 7)])
def test_a_run_on_many_planes_is_scored_filmed_and_loaded(train, name, channels):
    settings = {"env.frame_size": 40, "env.frame_stack": 1, "replay.warmup_steps": 20}
    run = train(env=f"unusual:{name}-v0", steps=24, settings=settings)
    score = rl_cluster.evaluate(run.directory, video="game.gif", quiet=True)
    assert score["returns"] == run.summary["score"]["returns"]
    assert Image.open("game.gif").n_frames == 11
    policy = rl_repr.load_policy(run.directory)
    observation, info = policy.make_env().reset(seed=0)
    assert policy.preprocess(observation).shape == (channels, 40, 40)
    assert policy.act(observation, info) in (0, 1)
