"""A run that was interrupted ends with the weights of one that was not."""

import json
import shutil
from pathlib import Path

import pytest

import rl_cluster
from rl_cluster.api.launch import launch
from rl_cluster.api.resolve import NewRun
from rl_cluster.driver import replay_files
from rl_cluster.placement.flags import Placement
from rl_repr import ConfigError
from rl_repr.envs import journal
from rl_repr.recipes.resolution import resolve
from rl_repr.runs.checkpoint import Checkpoint, newest_first
from scripted import SIZE
from stored_runs import HERE, contents, edit_summary, stored

WRAPPED = {"replay.capacity": 60, "replay.warmup_steps": 40, "agent.updates_per_step": 0.25}
SMALL = {"env.frame_size": SIZE}
slow = pytest.mark.slow


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(journal, "STEPS_BETWEEN_SEEDS", 30)
    monkeypatch.setattr(replay_files, "_PIECE_BYTES", 25 * SIZE**2)
    monkeypatch.setattr(replay_files, "_LEAST_PIECE_BYTES", 8 * SIZE**2)


def as_if_killed(run, back):
    """A copy of the run that has lost its newest checkpoints."""
    shutil.copytree(run.directory, copy := Path(f"killed {back}"))
    for path in newest_first(copy / "checkpoints")[:back]:
        shutil.rmtree(path)
    edit_summary(copy, status="running")
    return copy


@pytest.mark.parametrize(
    ("recipe", "env", "steps", "settings"),
    [
        ("psrl", "Catch", 120, WRAPPED | {"env.frame_size": 44, "envs": 2, "lag": 2}),
        ("ppo", "Recall", 256, SMALL | {"agent.recurrent": "lstm", "lag": 1, "envs": 2}),
        ("dreamerv3", "Catch", 120, WRAPPED | {"env.frame_size": 16}),
        pytest.param("drq", "Reach", 120, WRAPPED | SMALL | {"envs": 2}, marks=slow),
        pytest.param("tempal", "Catch", 256, SMALL | {"envs": 2}, marks=slow),
        pytest.param("planet", "Reach", 120, WRAPPED, marks=slow),
        pytest.param("simple", "Catch", None, {}, marks=slow),
    ],
)
def test_a_resume_in_the_middle_of_episodes_changes_no_weight(
    train, small_pieces, recipe, env, steps, settings
):
    settings = settings | {"checkpoint.keep": 99}
    whole = train(recipe, env=env, steps=steps, checkpoint_every=22, settings=settings)
    copy = as_if_killed(whole, back=2)
    saved = Checkpoint(newest_first(copy / "checkpoints")[0])
    assert saved.state["weights_sha256"] != whole.summary["weights_sha256"]

    resumed = rl_cluster.resume(copy, shards=2, **HERE).summary

    assert resumed["weights_sha256"] == whole.summary["weights_sha256"]
    assert not resumed.get("notices")


@pytest.mark.parametrize("cue", ["raise-once", "learner-raises-once"])
def test_a_replaced_collector_or_a_rollback_changes_no_weight(train, cue):
    settings = SMALL | {"objectives.spoiler.type": "faulty:Spoiler", "replay.warmup_steps": 40}
    arguments = {"env": "faulty:Cued-v0", "steps": 90, "checkpoint_every": 25, "settings": settings}
    calm = train(**arguments).summary
    Path("updated").unlink()
    Path(cue).touch()
    troubled = train(**arguments).summary
    assert (troubled["restarts"], troubled["weights_sha256"]) == (1, calm["weights_sha256"])


def test_an_environment_that_does_not_repeat_starts_a_new_episode_and_the_run_says_so(train, cli):
    run = train(env="scripted:Unrepeatable-v0", steps=20, settings=SMALL)

    result = cli("resume", run.directory, "--steps", 30, "--inline", "--json")

    (notice,) = json.loads(result.stdout)["notices"]
    assert "did not repeat" in notice
    assert "new episodes began at step 20" in notice
    assert notice in result.stderr
    (chunk,) = stored(Checkpoint(newest_first(run.directory / "checkpoints")[0]))
    assert chunk.ages.tolist() == [*range(20), *range(10)]
    assert (list(chunk.openings), chunk.terminal.any()) == ([0, 20], False)


def test_a_checkpoint_shares_the_replay_that_the_last_one_holds(train, small_pieces):
    settings = SMALL | {"replay.capacity": 200, "checkpoint.keep": 99}
    run = train(steps=260, checkpoint_every=20, settings=settings)
    newest, before = newest_first(run.directory / "checkpoints")[:2]

    def pieces(path):
        return {file.stat().st_ino: file.name for file in path.glob("replay-*")}

    new = [name for inode, name in pieces(newest).items() if inode not in pieces(before)]
    assert new == ["replay-0000-000000000240.arrow"]
    assert min(pieces(newest).values()) == "replay-0000-000000000040.arrow"  # the ring has moved on


def test_replay_that_was_damaged_during_the_run_is_written_again(train, small_pieces):
    def damage(event):
        if event.steps == 40:
            (event.checkpoint / "replay-0000-000000000020.arrow").write_bytes(b"")

    run = train(steps=80, checkpoint_every=20, on_checkpoint=damage, settings=SMALL)
    chunks = stored(Checkpoint(newest_first(run.directory / "checkpoints")[0]))
    assert sum(len(chunk.ages) for chunk in chunks) == 80


def test_one_command_starts_continues_and_then_leaves_the_run_alone(train):
    arguments = {"out": "run", "resume": True, "steps": 220, "checkpoint_every": 205}
    whole = train(**arguments, settings=SMALL)
    assert whole.summary["resumes"] == []

    # Without the flag, it keeps the threads that it has trained with.
    killed = arguments | {"out": as_if_killed(whole, back=1), "threads": None}
    again = train(**killed, settings=SMALL).summary
    assert (again["resumes"][0]["steps"], again["placement"]["roles"]["learner"]["threads"]) == (
        205,
        1,
    )
    assert again["weights_sha256"] == whole.summary["weights_sha256"]

    before = contents("run")
    assert train(**arguments, settings=SMALL).summary == whole.summary
    with pytest.raises(ConfigError, match="run with seed=0, but this command asks for 1"):
        train(**arguments, seed=1, settings=SMALL)
    with pytest.raises(ConfigError, match="needs that flag too"):
        train(resume=True, out=None)
    assert contents("run") == before
    assert train(**arguments | {"steps": 230}, settings=SMALL).summary["steps"] == 230


def test_a_budget_that_ends_within_a_step_of_a_group_leaves_the_policys_memory_right(train):
    settings = SMALL | {"agent.recurrent": "lstm", "envs": 2, "envs_per_group": 2}
    cut, whole = (train("ppo", steps=steps, settings=settings) for steps in (3, 8))
    rl_cluster.resume(cut.directory, steps=8, **HERE)
    for run in (cut, whole):
        for chunk in stored(Checkpoint(newest_first(run.directory / "checkpoints")[0])):
            assert (chunk.extras["memory"][1:] == chunk.extras["next_memory"][:-1]).all()


def test_a_sweep_continues_a_run_whose_learner_settings_differ_but_one_command_does_not(train):
    run = train(steps=20, settings=SMALL)
    settings = SMALL | {"steps": 30, "learner.overlap": True}
    with pytest.raises(ConfigError, match=r"learner\.overlap=False"):
        train(out=run.directory, resume=True, settings=settings)
    config = resolve("der", preset="smoke", settings=settings | {"env.id": "Catch"})
    request, here = NewRun(config, run.directory, resume=True), Placement(inline=True, threads=1)
    assert launch(request, here, quiet=True).summary["steps"] == 30
