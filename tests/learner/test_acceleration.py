"""Compiling, CUDA graphs and overlapped transfers make the same updates as plain code."""

import os
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from conftest import read_metrics
from learners import CASES, kept, trained
from pairings import Pairing
from rl_learner import fast_path
from rl_learner.fast_path import FastPath, accelerate, compiled
from rl_repr import ConfigError
from rl_repr.agents.ppo.agent import Seen
from rl_repr.compute import hardware
from rl_repr.compute.acceleration import LearnerConfig
from rl_repr.compute.cuda_graphs import CudaRecorder
from rl_repr.recipes.resolution import departures, resolve
from tape import Tape

CPU, GPU = torch.device("cpu"), torch.device("cuda")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=pytest.mark.slow if "everything" in case else ()) for case in CASES],
)
def test_a_replayed_recording_makes_exactly_the_same_updates(case):
    tape = Tape()
    assert_close(kept(case, 6, recorder=tape), trained(case, 6), rtol=0, atol=0)
    assert tape.replays >= 3 * tape.recordings > 0


def test_the_tape_freezes_what_python_decides_as_a_graph_would():
    total, values, tape = torch.zeros(1), iter([1, 10, 100]), Tape()
    replay = tape.record(lambda: total.add_(next(values)))
    total.zero_()
    for _ in range(3):
        replay()
    assert total == 30
    with pytest.raises(AssertionError, match="would wait"):
        tape.record(total.item)


@pytest.mark.parametrize(
    ("case", "graphs"),
    [
        ("rainbow", 1),
        pytest.param("psrl", 1, marks=pytest.mark.slow),
        pytest.param("sac", 2, marks=pytest.mark.slow),
        pytest.param("ppo", 1, marks=pytest.mark.slow),
        pytest.param("tempal", 2, marks=pytest.mark.slow),
        pytest.param("dreamer", 3, marks=pytest.mark.slow),
        pytest.param("dreamerv3", 2, marks=pytest.mark.slow),
        pytest.param("rainbow with everything", 2, marks=pytest.mark.slow),
        pytest.param("sac with everything", 3, marks=pytest.mark.slow),
        pytest.param("ppo with everything", 2, marks=pytest.mark.slow),
    ],
)
@pytest.mark.usefixtures("compiled_kernels")
def test_each_loss_is_one_graph_that_is_traced_once_and_matches_eager(case, graphs):
    traced = []

    def backend(graph, inputs):
        traced.append(graph)
        return graph

    assert_close(kept(case, 3, compiler=partial(compiled, backend=backend)), trained(case, 3))
    assert len(traced) == graphs


@pytest.mark.slow
@pytest.mark.parametrize("case", ["psrl", "sac", "ppo"])
def test_compiled_kernels_give_the_same_losses_and_gradients(case):
    def with_gradients(compiler):
        made = []
        results, _ = trained(
            case, 1, lambda agent: made.extend([agent, FastPath(agent, compiler=compiler)])
        )
        assert made[1].take_notices() == ()
        return results, [parameter.grad for parameter in made[0].parameters()]

    assert_close(with_gradients(compiled), with_gradients(None), rtol=1e-3, atol=1e-4)


def test_padding_a_rollout_keeps_its_frames_where_they_were():
    seen = Seen(torch.arange(5), torch.arange(5) * 10).padded()
    assert (len(seen.frames), len(seen.embeddings)) == (8, 8)
    assert seen.embeddings[:5].tolist() == [0, 10, 20, 30, 40]
    assert seen.frames[:5].tolist() == [0, 1, 2, 3, 4]


def test_a_gpus_settings_change_nothing_on_a_cpu(train):
    settings = {"learner.cuda_graph": True, "learner.overlap": True, "precision": "tf32"}
    settings |= {"learner.deterministic": True}
    plain, asked = (
        train(steps=210, settings=given | {"env.frame_size": 36}).summary
        for given in ({"precision": "fp32"}, settings)
    )
    assert asked["weights_sha256"] == plain["weights_sha256"]
    learner = asked["placement"]["roles"]["learner"]
    assert (learner["precision"], learner["path"]) == ("fp32", "eager")


@pytest.mark.parametrize(
    ("given", "on_a_cpu", "on_a_gpu"),
    [(None, False, True), ("auto", False, True), (True, True, True), (False, False, False)],
)
def test_a_gpu_compiles_and_records_by_default(given, on_a_cpu, on_a_gpu):
    settings = {} if given is None else {"learner.compile": given, "learner.cuda_graph": given}
    config = resolve("psrl", settings={"env.id": "Pong"} | settings)
    learner = config.learner
    assert (learner.compiles_on(CPU), learner.records_on(CPU)) == (on_a_cpu, False)
    assert (learner.compiles_on(GPU), learner.records_on(GPU)) == (on_a_gpu, on_a_gpu)
    assert departures(config) == {}


def test_a_switch_names_its_three_values():
    with pytest.raises(ConfigError, match=r"learner\.compile cannot be 'fast'.*auto, true or"):
        resolve("der", settings={"env.id": "Catch", "learner.compile": "fast"})


@pytest.mark.parametrize(
    ("precision", "ampere", "expected"),
    [("auto", True, True), ("tf32", True, True), ("fp32", True, False), ("auto", False, False)],
)
def test_auto_is_tf32_on_a_gpu_that_has_it(monkeypatch, precision, ampere, expected):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: ampere)
    switches = (torch.backends.cuda.matmul, torch.backends.cudnn)
    before = [one.allow_tf32 for one in switches]
    try:
        assert hardware.use_tf32(precision, GPU) == expected
        assert [one.allow_tf32 for one in switches] == [expected] * 2
    finally:
        switches[0].allow_tf32, switches[1].allow_tf32 = before
    assert not hardware.wants_bf16(precision, GPU)


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_gpus_kernels_are_timed_or_repeatable_and_only_meanwhile(monkeypatch, deterministic):
    def switches():
        return torch.backends.cudnn.benchmark, torch.are_deterministic_algorithms_enabled()

    monkeypatch.setattr(os, "environ", os.environ.copy())
    os.environ.pop("CUBLAS_WORKSPACE_CONFIG", None)
    with hardware.gpu_kernels(GPU, deterministic=deterministic):
        assert switches() == (not deterministic, deterministic)
        assert ("CUBLAS_WORKSPACE_CONFIG" in os.environ) == deterministic
    assert switches() == (False, False)
    with hardware.gpu_kernels(CPU, deterministic=deterministic):
        assert switches() == (False, False)


def test_an_operation_that_cannot_repeat_is_named(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    with (
        pytest.raises(ConfigError, match="torch's put_ cannot repeat"),
        hardware.gpu_kernels(GPU, deterministic=True),
    ):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))  # refused on a CPU too


@pytest.mark.parametrize("own", [False, True])
def test_auto_records_unless_a_class_is_the_users_and_then_says_so(monkeypatch, own):
    monkeypatch.setattr(LearnerConfig, "records_on", lambda self, device: True)
    monkeypatch.setattr(fast_path, "CudaRecorder", lambda *_: Tape())
    run = Pairing("der", {"objectives.mine.type": "rl_repr.objectives.spr:SPR"} if own else {})
    path = accelerate(run.agent, run.config, "fp32")
    assert (str(path), run.agent.static_shapes) == ("eager" if own else "CUDA graphs", not own)
    assert ["spr:SPR would stand still" in said for said in path.take_notices()] == [True] * own


def test_a_users_code_is_kept_out_of_a_cuda_graph():
    own = {"objectives.mine.type": "rl_repr.objectives.spr:SPR", "learner.cuda_graph": True}
    with pytest.raises(ConfigError, match="spr:SPR would silently stand still"):
        resolve("der", settings={"env.id": "Catch"} | own)


@needs_gpu
@pytest.mark.parametrize("compiler", [None, compiled])
@pytest.mark.parametrize("case", CASES)
def test_a_cuda_graph_passes_its_trial_and_makes_the_same_updates(case, compiler):
    paths = []

    def record(agent):
        recorder = CudaRecorder(agent.optimizers().values(), agent.generators().values())
        paths.append(FastPath(agent, compiler=compiler, recorder=recorder))

    hardware.use_tf32("fp32", GPU)
    replayed = trained(case, 10, record, "cuda")[0]
    assert paths[0].take_notices() == ()
    assert_close(replayed, trained(case, 10, device="cuda")[0], rtol=0.02, atol=0.02)


@needs_gpu
def test_a_gpu_still_draws_and_computes_after_a_broken_capture():
    def work():
        if torch.cuda.is_current_stream_capturing():
            torch.rand(1, device=GPU).item()

    stream = torch.cuda.current_stream()
    with pytest.raises(RuntimeError):
        CudaRecorder([], []).record(work)
    assert torch.cuda.current_stream() == stream
    assert 0 <= torch.rand(1, device=GPU).item() < 1


@needs_gpu
@pytest.mark.parametrize(
    ("recipe", "env"), [("psrl", "Catch"), ("psrl", "Reach"), ("tempal", "Catch")]
)
def test_deterministic_runs_repeat_on_a_gpus_default_path(train, capsys, recipe, env):
    given = {"env": env, "device": "cuda", "settings": {"learner.deterministic": True}}
    first, second = (train(recipe, quiet=False, **given).summary for _ in range(2))
    assert first["weights_sha256"] == second["weights_sha256"]
    assert first["placement"]["roles"]["learner"]["path"] == "compiled with CUDA graphs"
    assert "goes on eagerly" not in capsys.readouterr().err


@needs_gpu
@pytest.mark.parametrize("recipe", ["der", "ppo"])
def test_overlapped_transfers_deliver_the_same_batches_and_weights(train, recipe):
    runs = [train(recipe, device="cuda", settings={"learner.overlap": on}) for on in (False, True)]
    plain, overlapped = (read_metrics(run.directory)[-2]["loss/total"] for run in runs)
    assert overlapped == pytest.approx(plain, rel=0.02, abs=0.02)
