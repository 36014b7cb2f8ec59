"""Going on with a run never costs what it has reached."""

import json
import shutil
from pathlib import Path

import pytest

import rl_cluster
from invented_runs import invent
from rl_repr import ConfigError
from rl_repr.analysis.report import Report
from rl_repr.runs import stored_settings
from rl_repr.runs.checkpoint import newest_first
from rl_repr.runs.migration import with_later_settings
from rl_repr.settings import documents
from stored_runs import HERE, contents, edit_summary, released_run

SMALL = {"env.frame_size": 36, "replay.warmup_steps": 20, "checkpoint.every": 4}
RUN = Path("out/der/Catch/seed0")


@pytest.fixture(scope="module")
def finished(train):
    return train(steps=28, settings=SMALL)


@pytest.fixture(autouse=True)
def own_copy(own_directory, finished):
    shutil.copytree(finished.directory, RUN)


def sweep(steps):
    settings = SMALL | {"replay.beta_steps": 28}
    flags = {"env": "Catch", "preset": "smoke", "out": "out", "settings": settings}
    return rl_cluster.sweep("der", steps=steps, **flags, **HERE)


def refused(cause, *attempts):
    before = contents(".")
    for attempt in attempts:
        with pytest.raises(ConfigError, match=cause):
            attempt()
    assert contents(".") == before


def resume(steps=None):
    return rl_cluster.resume(RUN, steps=steps, **HERE)


@pytest.mark.parametrize("state", ["finished", "stopped", "without a summary"])
def test_a_run_whose_checkpoints_were_left_elsewhere_is_refused(state):
    shutil.rmtree(RUN / "checkpoints")
    (RUN / ".lock").unlink(missing_ok=True)
    edit_summary(RUN, status=state)
    if state == "without a summary":
        (RUN / "summary.json").unlink()
    refused("holds no checkpoint", resume, lambda: resume(40), lambda: sweep(40))
    if state == "finished":
        assert [run["status"] for run in sweep(28)] == ["finished"]


def test_a_run_that_never_got_to_save_starts_again(finished):
    shutil.rmtree(RUN / "checkpoints")
    (RUN / "metrics.jsonl").write_text("")
    edit_summary(RUN, "checkpoint", status="failed", steps=0, score=None)
    assert resume().summary["weights_sha256"] == finished.summary["weights_sha256"]


def test_a_finished_run_does_not_go_on_from_an_older_checkpoint():
    shutil.rmtree(newest_first(RUN / "checkpoints")[0])
    refused("finished at step 28, but", resume, lambda: resume(40), lambda: sweep(40))


def test_a_damaged_last_checkpoint_does_not_cost_the_score(finished):
    (newest_first(RUN / "checkpoints")[0] / "state.json").write_text("")
    resume()
    [group] = Report([RUN]).groups
    assert group.runs[0].summary.resumes == []
    assert group.runs[0].summary.score.returns == finished.summary["score"]["returns"]


def test_an_extended_run_keeps_each_final_score_and_its_checkpoint(finished, cli):
    edit_summary(RUN, score=finished.summary["score"] | {"mean": 7})
    invent("other", "der", "Catch", 1, 9, preset="smoke", settings=SMALL | {"steps": 28})
    second = resume(32).summary["score"]
    last = resume(48).summary["score"]

    groups = Report([RUN, Path("other")]).as_json()["groups"]
    assert {group["steps"]: group["scores"] for group in groups} == {
        28: [7, 9],
        32: [second["mean"]],
        48: [last["mean"]],
    }
    names = [path.name for path in newest_first(RUN / "checkpoints")]
    assert [int(name[5:]) for name in names] == [48, 44, 40, 32, 28]
    assert json.loads(cli("eval", RUN, "--step", 28, "--json").stdout) == finished.summary["score"]
    assert rl_cluster.evaluate(RUN / "checkpoints" / names[3], quiet=True) == second
    assert "It has: 28, 32, 40, 44, 48." in cli("eval", RUN, "--step", 30).stderr

    edit_summary(RUN, status="stopped", steps=44, score=None)
    found = Report([RUN])
    assert sorted(group.steps for group in found.groups) == [28, 32]
    assert "step 28, 32 still counts" in found.set_apart[0].reason


@pytest.mark.parametrize("released", [False, True])
def test_settings_that_are_cut_anywhere_are_never_read(released):
    if released:
        shutil.rmtree(RUN)
        released_run("der", RUN)
    file, whole = RUN / "config.yaml", (RUN / "config.yaml").read_bytes()
    for length in range(len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(ConfigError, match="cut short"):
            stored_settings.read(RUN)

    file.write_bytes(whole[: whole.index(b"  n_step")])  # valid YAML, of another experiment
    as_recipe = [lambda: rl_cluster.train(file, **HERE), lambda: rl_cluster.sweep(file, **HERE)]
    refused("cut short", resume, lambda: resume(80), lambda: sweep(28), *as_recipe)
    assert "cut short" in Report([RUN]).set_apart[0].reason

    before = documents.parse(whole, "It")
    file.unlink()
    resume()
    if released:  # the new file also spells out the settings that came later
        before = documents.nest([with_later_settings(documents.flatten(before))])
    assert documents.read(file) == before


def test_a_copy_is_known_to_be_cut_but_a_file_written_by_hand_may_end_anywhere():
    first, *lines = (RUN / "config.yaml").read_text().splitlines(keepends=True)
    Path("mine.yaml").write_text("".join([first, *lines[:20]]))
    refused("remove its first line", lambda: rl_cluster.train("mine.yaml", **HERE))
    Path("mine.yaml").write_text("".join(lines[:20]))
    assert rl_cluster.sweep("mine.yaml", dry_run=True)[0]["status"] == "new"


@pytest.mark.parametrize("text", ["[]", "null", "3", "{}"])
def test_a_summary_that_holds_nothing_is_written_anew(finished, text):
    (RUN / "summary.json").write_text(text)
    assert "summary.json is damaged" in Report([RUN]).set_apart[0].reason
    assert [run["status"] for run in rl_cluster.status(RUN)] == ["damaged"]
    assert resume().summary["score"] == finished.summary["score"]


@pytest.mark.parametrize(
    "entry",
    [
        {"steps": "28"},
        {"score": []},
        {"score": None},
        {"score": {"mean": 1}},
        {"placement": {"roles": {"learner": "cpu"}}},
        {"earlier_finishes": [{}]},
        {"checkpoint": None},
        {"resumes": 0},
        {"code": []},
    ],
    ids=str,
)
def test_a_summary_with_a_wrong_entry_is_refused_and_kept(entry):
    edit_summary(RUN, **entry)
    refused(f"summary.json is damaged.*{min(entry)}", resume, lambda: resume(40), lambda: sweep(28))


@pytest.mark.parametrize("text", ["[]", "null"])
def test_other_files_that_hold_the_wrong_json_cost_no_run(finished, text):
    newest = newest_first(RUN / "checkpoints")[0]
    for file in (newest / "state.json", RUN / ".heartbeat", RUN / "metrics.jsonl"):
        file.write_text(f"{text}\n")
    assert [run["status"] for run in (*sweep(28), *rl_cluster.status(RUN))] == ["finished"] * 2
    assert resume().summary["steps"] == 28
    assert (RUN / "metrics-lost.jsonl").read_text() == f"{text}\n"


def test_limits_bind_what_is_typed_but_not_what_a_run_has_stored(finished, monkeypatch):
    refused("steps cannot be .*: the limit", lambda: resume(10**18))
    refused("episodes cannot be .*: the limit", lambda: rl_cluster.evaluate(RUN, episodes=10**9))
    monkeypatch.setattr("rl_repr.recipes.limits.LIMITS", {"steps": 1, "eval.episodes": 1})
    assert rl_cluster.evaluate(RUN, quiet=True)["returns"] == finished.summary["score"]["returns"]
    assert resume().summary["steps"] == 28
