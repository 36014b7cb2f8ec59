"""Run directories that release 0.1.0 wrote must keep opening; see released/README.md."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import rl_cluster
import rl_repr
import tiny_encoder
from conftest import read_metrics
from invented_runs import invent
from rl_repr import ConfigError
from rl_repr.analysis.report import Report
from rl_repr.recipes import schema
from rl_repr.recipes.resolution import resolve
from rl_repr.runs.checkpoint import load_newest
from rl_repr.settings import documents
from stored_runs import HERE, edit_summary, released_run

NAMES = ["der", "psrl", "sac", "ppo", "tempal"]
RUN = Path("run")
ROUNDING = {"rel": 2e-3, "abs": 1e-4}  # another kind of CPU rounds differently


def stored_summary(run=RUN):
    return json.loads((run / "summary.json").read_text())


def groups(*runs):
    return Report([Path(run) for run in runs]).groups


@pytest.mark.parametrize("name", NAMES)
def test_it_repeats_its_score_and_is_loaded_listed_and_reported(name):
    released_run(name, RUN)
    summary, score = stored_summary(), rl_cluster.evaluate(RUN, quiet=True)
    expected = json.loads(Path(f"{name}-archive/score.json").read_text())
    assert summary["score"] == (None if name == "tempal" else expected)
    for key in ("mean", "std", "returns"):
        assert score[key] == pytest.approx(expected[key], **ROUNDING)
    assert all(score[key] == expected[key] for key in ("episodes", "checkpoint", "steps", "noise"))
    assert expected["protocol"].items() <= score["protocol"].items()

    assert rl_repr.load_encoder(RUN).network is not None
    [listed] = rl_cluster.status(RUN)
    assert (listed["status"], listed["steps"]) == (summary["status"], summary["steps"])
    if name == "tempal":
        assert "Unfinished (stopped)" in Report([RUN]).set_apart[0].reason
    else:
        assert [group.as_json()["scores"] for group in groups(RUN)] == [[expected["mean"]]]
        assert rl_cluster.resume(RUN, **HERE).summary == summary


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_exports_and_its_report_is_written(name):
    assert rl_cluster.export(released_run(name, RUN))["checked"] > 0
    assert Path(rl_cluster.report(RUN, quiet=True)["page"]).is_file()


@pytest.mark.parametrize(
    "name", ["der", "sac", "ppo", pytest.param("tempal", marks=pytest.mark.slow)]
)
def test_it_resumes_as_it_did_under_the_release(name):
    before = stored_summary(released_run(name, RUN))

    after = rl_cluster.resume(RUN, steps=80, **HERE).summary

    texts = Path(f"{name}-archive/resumed-metrics.jsonl").read_text().splitlines()
    for line, expected in zip(read_metrics(RUN), map(json.loads, texts), strict=True):
        expected.pop("steps_per_second", None)
        assert {key: line[key] for key in expected} == pytest.approx(expected, **ROUNDING)
    assert before.keys() <= after.keys()
    assert after["weights_sha256"] != before["weights_sha256"]
    if name != "tempal":  # the first score and its checkpoint are kept
        assert [finish["score"] for finish in after["earlier_finishes"]] == [before["score"]]
        assert sorted(group.steps for group in groups(RUN)) == [before["steps"], 80]
        again = rl_cluster.evaluate(RUN, step=before["steps"], quiet=True)
        assert again["returns"] == pytest.approx(before["score"]["returns"], **ROUNDING)


@pytest.mark.parametrize("name", NAMES)
def test_its_settings_are_a_recipe_for_the_same_experiment(name):
    file = released_run(name, RUN) / "config.yaml"
    written = documents.flatten(documents.read(file))
    config = resolve(file)
    trained = schema.validate(load_newest(RUN / "checkpoints").state["settings"])
    assert schema.in_effect(config) == schema.in_effect(trained)
    # The release ran TempAl as a part of the agent `ppo`.
    assert config.agent.kind == ("tempal" if name == "tempal" else written["agent.kind"])
    assert rl_cluster.train(file, steps=8, out="again", **HERE).summary["steps"] == 8


@pytest.mark.slow
def test_psrl_keeps_all_but_its_flow_network():
    before = load_newest(released_run("psrl", RUN) / "checkpoints").arrays("networks")
    with pytest.raises(ConfigError, match="earlier flow"):
        rl_cluster.plot(RUN, kind="flow", steps=10)

    rl_cluster.resume(RUN, steps=49, **HERE)

    saved = load_newest(RUN / "checkpoints")
    after, moments = saved.arrays("networks"), saved.arrays("learner")
    trained = [name for name in after if f"optimizer/agent/{name}/step" in moments]
    new = [name for name in trained if name.startswith("objectives.psrl.flow.")]
    assert 0 < len(new) < len(trained)
    for name in trained:
        assert moments[f"optimizer/agent/{name}/step"] == (2 if name in new else 2 * 17)
        assert name in new or np.abs(after[name] - before[name]).max() < 1e-3
    assert rl_cluster.plot(RUN, steps=10)["kind"] == "flow"


@pytest.mark.slow
def test_psrls_earlier_flow_loss_is_never_pooled_with_todays_nor_hidden_by_a_resume(capsys):
    old = released_run("psrl", "runs/psrl/Catch/seed0")
    shutil.copytree(old, "killed")
    rl_cluster.sweep(
        shutil.copy(old / "config.yaml", "psrl.yaml"), seeds=2, out="runs", dry_run=True
    )
    assert "PSRL's flow loss changed" in capsys.readouterr().err

    rl_cluster.resume(old, steps=52, **HERE)
    settings = documents.flatten(documents.read(old / "config.yaml"))
    same = {key: x for key, x in settings.items() if key not in ("recipe", "preset", "seed")}
    new = [
        invent(str(steps), "psrl", "Catch", 1, 0, preset="smoke", settings=same | {"steps": steps})
        for steps in (48, 52)
    ]
    assert sorted((group.steps, group.version_name) for group in groups(old, *new)) == [
        *((48, ""), (48, "earlier flow loss")),
        *((52, ""), (52, "PSRL's flow loss changed at step 48")),
    ]
    shutil.copy(old / "config.yaml", "killed")  # as if it was killed before its next checkpoint
    assert len(rl_cluster.resume("killed", **HERE).summary["code_changes"]) == 1


def test_runs_with_unrecorded_code_pool_with_each_other_and_record_it_from_then_on(monkeypatch):
    own_copy = Path(shutil.copy(tiny_encoder.__file__, "."))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "tiny_encoder")
    for seed in (0, 1):
        rl_cluster.resume(released_run("ppo", str(seed)), steps=80, **HERE)
    edit_summary("1", seed=1)
    rl_cluster.train("0/config.yaml", seed=2, out="2", **HERE)

    seeds = {
        (group.steps, group.version_name == "code unrecorded"): group.as_json()["seeds"]
        for group in groups("0", "1", "2")
    }
    assert (seeds[80, True], seeds[80, False]) == ([0, 1], [2])
    own_copy.write_text(f"{own_copy.read_text()}# edited\n")
    with pytest.raises(ConfigError, match=r"tiny_encoder\.py changed"):
        rl_cluster.resume("0", steps=96, **HERE)


@pytest.mark.slow
def test_tempals_encoder_embeds_as_it_did_in_a_run_that_sees_the_whole_image(train):
    rl_cluster.resume(released_run("tempal", RUN), **HERE)
    same = {"env.frame_size": 40, "env.grayscale": True, "tempal.embedding_size": 4}
    reuse = same | {"tempal.encoder_from": "run", "tempal.frozen": True}
    new = train("tempal", steps=64, settings=reuse).directory
    stacks = np.random.default_rng(0).integers(256, size=(4, 1, 1, 40, 40), dtype=np.uint8)
    before, after = (rl_repr.load_encoder(run) for run in (RUN, new))
    assert after.network.output.in_features == 4 * before.network.output.in_features
    np.testing.assert_allclose(after.encode_stacks(stacks), before.encode_stacks(stacks), atol=1e-5)

    narrower = {"tempal.encoder_from": new, "tempal.whole_image": False}
    with pytest.raises(ConfigError, match=r"Set tempal\.whole_image=true"):
        train("tempal", settings=same | narrower)
