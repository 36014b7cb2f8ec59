"""What a run keeps of its episodes and evaluations: their `info`, and the best checkpoint."""

import json
import math
from pathlib import Path
from types import MappingProxyType

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rl_cluster
import rl_repr
from conftest import read_metrics
from rl_actors import Evaluator
from rl_actors.collector import Collected
from rl_cluster.driver.counters import Counters
from rl_cluster.driver.schedule import Round
from rl_learner import Learner
from rl_repr.envs.group import Game
from rl_repr.experience import sha256
from rl_repr.recipes.resolution import resolve
from rl_repr.runs import checkpoint
from rl_repr.runs.best import recover_best
from rl_repr.runs.checkpoint import Checkpoint, newest_first, steps_of
from stored_runs import HERE

RUN = Path("run")
SMALL = {"env.frame_size": 36, "replay.warmup_steps": 10}
SHORT = {"out": RUN, "steps": 40, "eval_episodes": 1, "eval_every": 10, "settings": SMALL}


def script_scores(monkeypatch, *entries):
    """Lay each of these over the next evaluation's real score."""
    real, left = Evaluator.score, list(entries)
    monkeypatch.setattr(Evaluator, "score", lambda self: real(self) | left.pop(0))


def means(*values):
    return [{"mean": float(value)} for value in values]


def test_each_number_of_an_info_is_averaged_over_the_games_that_have_it_across_a_checkpoint():
    config = resolve("der", settings={"env.id": "Catch"})

    def add(counters, *infos):
        games = [Game(0, 1, False, MappingProxyType(info)) for info in infos]
        counters.start_clock()
        counters.add_round(Round(0, 1, 0), [Collected(steps=1, version=0, games=games)], None)

    add(before := Counters(config, None), {"is_success": 1, "distance": 3}, {"is_success": 0})
    state = before.state() | {"steps": 1, "pretrained": 0, "version": 0, "settings": {}}
    checkpoint.write(Path("saved"), [("state.json", json.dumps(state).encode())])
    after = Counters(config, Checkpoint(Path("saved")))
    add(after, {}, {"is_success": 0, "distance": 5, "broken": math.nan}, {"is_success": 0})

    logged = {name: x for name, x in after.take_line().items() if "/info/" in name}
    assert logged == {"train/info/distance": 4, "train/info/is_success": 0.25}


def test_an_evaluations_info_is_logged_kept_and_printed_whatever_its_names(cli, monkeypatch):
    info = {"is_success": 0.5, "[/bold] a\x1b\n\ud800": 2.0}
    script_scores(monkeypatch, {"info": info})
    flags = "--env Catch --preset smoke --steps 5 --inline --out run"
    done = cli("train", "der", *flags.split())

    escaped = r"[/bold] a\x1b\n\ud800"
    assert f"game(s); is_success 0.5, {escaped} 2.0\n" in done.stdout
    assert json.loads((RUN / "summary.json").read_text())["score"]["info"] == info
    events = EventAccumulator(str(RUN)).Reload()
    for name, mean in {"eval/info/is_success": 0.5, f"eval/info/{escaped}": 2}.items():
        assert read_metrics(RUN)[-1][name] == events.Scalars(name)[0].value == mean


def test_the_best_checkpoint_outlives_pruning_and_resumes_and_the_score_stays_the_final_one(
    train, monkeypatch, cli
):
    digests = {}

    def note(event):
        digests[event.steps] = Checkpoint(event.checkpoint).state["weights_sha256"]

    with monkeypatch.context() as patch:
        script_scores(patch, *means(1, 7, 7, 3, 6))
        first = train(**SHORT, checkpoint_every=5, on_checkpoint=note).summary
        (RUN / "summary.json").unlink()
        printed = cli("resume", RUN, "--steps", 50, "--inline", "--threads", 1).stdout
    best = json.loads((RUN / "summary.json").read_text())["best"]

    assert (first["score"]["mean"], first["best"]) == (3, best)
    assert (best["checkpoint"], best["steps"], best["score"]["mean"]) == ("best", 20, 7)
    assert f"Best evaluation: 7.0 at step 20, kept in {RUN / 'best'}" in printed
    assert min(map(steps_of, newest_first(RUN / "checkpoints"))) > 20
    networks = Checkpoint(RUN / "best").arrays("networks")
    assert sha256(networks) == best["weights_sha256"] == digests[20] != digests[30]

    again = rl_cluster.evaluate(RUN / "best", quiet=True)
    assert (again["checkpoint"], again["steps"]) == ("best", 20)
    assert again["returns"] == best["score"]["returns"]
    rl_repr.load_policy(RUN / "best")


def test_the_best_checkpoint_outlives_a_rollback_a_kill_and_damage(train, monkeypatch):
    original, faults = Learner.train, [MemoryError()]

    def fail_once(self, steps, *rest):
        if steps == 25 and faults:
            raise faults.pop()
        return original(self, steps, *rest)

    monkeypatch.setattr(Learner, "train", fail_once)
    script_scores(monkeypatch, *means(1, 9, 1, 2, 3, 4, 0))
    summary = train(**SHORT).summary
    best = summary["best"]
    assert (summary["restarts"], best["steps"], best["score"]["mean"]) == (1, 20, 9)

    # A kill while the old one is being removed leaves a part of it, and the new one waiting.
    (RUN / "best").rename(RUN / ".best-next")
    (RUN / "best").mkdir()
    assert recover_best(RUN, pytest.fail).as_dict() == best

    (RUN / "best/networks.safetensors").write_text("")
    assert rl_cluster.resume(RUN, steps=45, **HERE).summary["best"]["steps"] == 45


@pytest.mark.slow
def test_the_best_checkpoint_exports(train, monkeypatch):
    script_scores(monkeypatch, *means(1, 2, 1, 1))
    train(**SHORT)
    assert rl_cluster.export(RUN / "best", out="best.onnx")["steps"] == 20
