"""Videos and plots of a checkpoint."""

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

import rl_cluster
from rl_repr.analysis import flow_picture, motion, trajectory_picture
from rl_repr.envs.group import EnvGroup
from rl_repr.objectives.psrl.flow import Grid
from rl_repr.objectives.psrl.objective import PSRL
from rl_repr.recipes.resolution import resolve
from rl_repr.trained.policy import trajectory
from rl_repr.trained.saved_run import SavedRun


@pytest.fixture(scope="module")
def psrl(train):
    return train("psrl", steps=205)


def decoded(file):
    with av.open(file) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
        return np.array(frames), video.streams.video[0].guessed_rate


@pytest.mark.parametrize("kind", ["mp4", "webm", "gif"])
def test_a_video_shows_the_first_game_and_changes_no_score(psrl, cli, kind):
    done = cli("eval", psrl.directory, "--video", f"new/a: b%d.{kind}", "--json")
    assert json.loads(done.stdout)["returns"] == psrl.summary["score"]["returns"]
    frames, _ = decoded(Path(f"new/a: b%d.{kind}").absolute())
    assert frames.shape == (41, 240, 240, 3)  # the opening, and ten balls of four steps
    ball_rows = [int(frame[24::48, 24::48, 1].argmax()) // 5 for frame in frames[:5]]
    assert ball_rows == [0, 1, 2, 3, 0]


def test_the_atari_video_is_of_the_game_that_was_played():
    settings = {"env.id": "Breakout", "env.sticky_actions": 0.25}
    pictures, rng = [], np.random.default_rng(0)
    group = EnvGroup(resolve("ppo", settings=settings).env, [7, 8], camera=pictures.append)
    game = None
    while game is None:
        step = group.step_together([0, 1], rng.integers(4, size=2))[0]
        seen = group._envs[0].to_frame(pictures[-1].pixels).astype(int)
        assert np.abs(seen - step.frame).max() < 40  # colours are pooled otherwise than greys
        game = step.game
    group.step(0, 0)
    assert len(pictures) == game.steps + 1
    assert (pictures[0].pixels.shape, pictures[0].seconds) == ((210, 160, 3), 1 / 15)


@pytest.mark.slow
def test_a_run_from_states_is_filmed_in_real_time(train, cli):
    settings = {"env.action_repeat": 8, "env.max_episode_frames": 80}
    run = train("sac-state", env="cartpole-swingup", steps=201, settings=settings)
    rl_cluster.evaluate(run.directory, video="game.mp4", quiet=True)
    frames, rate = decoded("game.mp4")
    assert (frames.shape, rate) == ((11, 240, 320, 3), Fraction(25, 2))
    assert frames[0].std() > 10
    assert "no encoder" in cli("plot", run.directory).stderr


def test_states_that_cannot_be_drawn_are_refused(train, cli):
    run = train("sac-state", env="scripted:Steered-v0", steps=201)
    done = cli("eval", run.directory, "--video", "game.mp4")
    assert (done.returncode, "rgb_array" in done.stderr, list(Path().iterdir())) == (2, True, [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("eval", "--video", "notes.txt"), "must end in .mp4"),
        (("eval", "--video", "notes.txt/a.mp4"), "Cannot write"),
        (("plot", "--out", "notes.txt"), "must end in .png"),
        (("plot", "--steps", "1e9"), "between 10 and 5,000"),
        (("export", "--out", "notes.txt"), "must end in .onnx"),
    ],
)
def test_bad_input_is_refused(psrl, cli, arguments, cause):
    Path("notes.txt").write_text("mine")
    done = cli(arguments[0], psrl.directory, *arguments[1:])
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert Path("notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_each_run_gets_the_picture_that_suits_it(psrl, train, cli):
    tempal = train("tempal", env="Recall", steps=192)
    for run, kind in ((psrl, "flow"), (tempal, "tsne")):
        drawn = json.loads(cli("plot", run.directory, "--steps", 30, "--json").stdout)
        assert (drawn["kind"], drawn["file"]) == (kind, str(run.directory / f"{kind}.png"))
        assert np.array(Image.open(drawn["file"])).std() > 10
    assert "only tsne" in cli("plot", tempal.directory, "--kind", "flow").stderr


def test_the_drawn_flow_is_the_one_that_was_trained(train, monkeypatch):
    seen, correspondence = [], PSRL._correspondence

    def recorded(self, context, target):
        flows, *terms = correspondence(self, context, target)
        seen[:] = context.query.inputs[:, 3], target.inputs[:, 3], flows[:, 3].detach()
        return flows, *terms

    monkeypatch.setattr(PSRL, "_correspondence", recorded)
    still = {"agent.learning_rate": 1e-12, "precision": "fp32"}
    run = SavedRun(train("psrl", steps=201, settings=still).directory)
    torch.testing.assert_close(flow_picture.estimate(run, *seen[:2]).flow, seen[2])


def test_a_true_flow_warps_one_frame_onto_the_next_and_points_along_the_motion():
    earlier = torch.zeros(1, 1, 84, 84)
    earlier[..., 26:34, 26:34] = 1
    flow = torch.zeros(1, 2, 21, 21)
    flow[:, 0, 3:12, 3:14] = -4  # back to where it was
    pair = motion.Pairs(earlier, earlier.roll(4, dims=3), flow, (Grid(21, 4, 4),) * 2)
    dead, reverse = pair._replace(flow=0 * flow), pair._replace(flow=-flow)
    assert motion.photometric_ratio(pair) == pytest.approx(0, abs=1e-5)
    assert motion.photometric_ratio(dead) == pytest.approx(1, abs=1e-5)
    assert motion.photometric_ratio(pair._replace(later=earlier)) is None
    assert motion.direction_cosine(pair._replace(later=earlier)) is None
    assert [motion.direction_cosine(one) for one in (pair, dead, reverse)] == [1, 0, -1]

    panels = Figure().subplots(1, 5)
    flow_picture._draw_row(panels, pair)
    warped = panels[2].images[0].get_array()[..., 0]
    np.testing.assert_allclose(warped, pair.later[0, 0], atol=1e-4)
    [arrows] = panels[1].collections
    assert (set(arrows.U), set(arrows.V)) == ({4}, {0})
    assert (min(arrows.X), max(arrows.X), min(arrows.Y), max(arrows.Y)) == (13.5, 53.5, 13.5, 45.5)


def test_the_trajectory_is_coloured_by_time_and_marks_each_life(psrl):
    run = SavedRun(psrl.directory)
    figure, _ = trajectory_picture.draw(run, list(trajectory(run, 50)))
    dots, openings = figure.axes[0].collections
    assert dots.get_array().tolist() == list(range(50))
    np.testing.assert_array_equal(openings.get_offsets(), dots.get_offsets()[::4])
    assert len(figure.axes[0].lines) == 2  # games
