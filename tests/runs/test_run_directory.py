import json
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rl_cluster
from conftest import read_metrics
from rl_repr import ConfigError
from rl_repr.recipes.library import presets, recipes

SMOKE = ("--preset", "smoke", "--inline", "--threads", 1)


@pytest.fixture(scope="module")
def pong(train):
    small = {"env.frame_size": 44, "env.max_episode_frames": 400, "replay.warmup_steps": 215}
    flags = {"steps": 220, "seed": 3, "eval_every": 210, "eval_episodes": 1}
    return train("psrl", env="ALE/Pong-v5", settings=small, **flags)


def test_the_summary_counts_steps_frames_and_updates_apart(pong):
    summary = json.loads((pong.directory / "summary.json").read_text())
    expected = {"format": 1, "status": "finished", "recipe": "psrl", "env": "Pong", "seed": 3}
    expected |= {"steps": 220, "frames": 880, "updates": 10, "restarts": 0, "preset": "smoke"}
    assert summary == pong.summary
    assert expected.items() <= summary.items()
    assert summary["departures"]["agent.batch_size"] == 8
    assert summary["steps_per_second"] > 0
    assert {"torch", "ale-py", "rl-repr"} <= summary["versions"].keys()


def test_metrics_go_to_json_lines_and_tensorboard(pong):
    lines = read_metrics(pong.directory)
    assert [line["steps"] for line in lines] == [50, 100, 150, 200, 210, 220, 220]
    assert [line["steps"] for line in lines if "eval/mean" in line] == [210, 220]
    (ratio,) = EventAccumulator(str(pong.directory)).Reload().Scalars("psrl/photometric_ratio")
    assert (ratio.step, ratio.value) == (220, pytest.approx(lines[-2]["psrl/photometric_ratio"]))


def test_the_saved_settings_repeat_the_run(pong):
    saved = pong.directory / "config.yaml"
    again = rl_cluster.train(saved, inline=True, threads=1, device="cpu", quiet=True)
    assert again.summary["weights_sha256"] == pong.summary["weights_sha256"]
    assert (again.directory / "config.yaml").read_text() == saved.read_text()


def test_a_run_is_never_overwritten(pong, train):
    before = (pong.directory / "summary.json").read_text()
    with pytest.raises(ConfigError, match="not an empty directory"):
        train(out=pong.directory)
    assert (pong.directory / "summary.json").read_text() == before


def test_train_shows_progress_then_prints_the_score_and_the_directory(cli):
    out, late = "[bold]my :smile: run", "replay.warmup_steps=295"
    result = cli(
        "train", "der", "--env", "scripted:Ends-v0", "--steps", "3e2", "--out", out, *SMOKE, late
    )
    assert result.returncode == 0
    assert result.stdout == f"Score: 5.0 ± 0.0 over 2 game(s)\nRun directory: {out}\n"
    assert f"writing to {out}" in result.stderr
    assert "train: 300/300 steps" in result.stderr
    assert "Score: 5.0 ± 0.0 over 3 game(s)" in cli("eval", out, "--episodes", 3).stdout


def test_recipes_lists_recipes_and_presets(cli):
    listing = json.loads(cli("recipes", "--json").stdout)
    assert {"psrl", "rainbow", "der", "otrainbow", "drq"} <= listing["recipes"].keys()
    assert list(listing["presets"]) == ["paper", "scale", "cpu", "smoke"]
    plain = cli("recipes").stdout
    assert all(about in plain for about in (recipes() | presets()).values())


def test_a_diverged_run_stops_and_says_so(train):
    with pytest.raises(FloatingPointError, match="diverged"):
        train("drq", out="run", settings={"agent.learning_rate": 1e30})
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000000000000"]


@pytest.mark.slow
def test_an_inline_run_needs_no_ray():
    script = (
        "import sys; sys.modules['ray'] = None; import rl_cluster;"
        "rl_cluster.train('der', env='Catch', preset='smoke', inline=True, threads=1, out='run')"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert json.loads(Path("run/summary.json").read_text())["updates"] == 100
