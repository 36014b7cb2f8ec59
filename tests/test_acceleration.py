"""Compiling, CUDA graphs and overlapped transfers make the same updates as plain code."""

import pytest
import torch
from torch.testing import assert_close

from conftest import read_metrics
from pairings import Pairing
from rl_repr import ConfigError, hardware
from rl_repr.acceleration import LearnerConfig, accelerate, compile_losses, record_steps
from rl_repr.agents.ppo.agent import Seen
from rl_repr.objectives.registry import BUILT_IN
from rl_repr.recipes import departures, resolve
from tape import Tape

EVERYTHING = {f"objectives.{name}": {} for name in BUILT_IN} | {"encoder.fusion": "late"}
EVERYTHING |= {"objectives.spr": {"steps": 2}, "augmentation": "translate+shift+intensity"}
EVERYTHING |= {"objectives.autoencoder": {"learning_rate": 1e-3}}
CASES = {
    "rainbow": ("der", {"agent.target_period": 3}),
    "drq": ("drq", {}),
    "psrl": ("psrl", {}),
    "sac": ("sac", {"agent.target_period": 1}),
    "ppo": ("ppo", {}),
    "tempal": ("tempal", {}),
    "rainbow with everything": ("der", EVERYTHING | {"encoder.dropout": 0.1}),
    "sac with everything": ("sac", EVERYTHING | {"agent.views": 2}),
    "ppo with everything": ("ppo", EVERYTHING),
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def trained(case, updates, prepare=lambda agent: None, device="cpu"):
    """Each update's results, and the final weights. Every update has a batch of its own."""
    recipe, settings = CASES[case]
    run = Pairing(recipe, settings | {"learner.compile": True}, steps=40, device=device)
    agent, results = run.agent, []
    prepare(agent)
    for number in range(updates):
        if run.config.off_policy:
            weights = torch.linspace(1 / (number + 1), 1, 8, device=device)
            results.append(agent.update(run.clips(range(number, number + 8)), weights)._asdict())
            continue
        rollout = run.rollout(range(number, number + 16))
        results.append(list(agent.learn(rollout)))
        if run.config.history:
            results.append(agent.align(rollout.frames[1:9].unflatten(0, (4, 2))))
    return results, agent.state_dict()


@pytest.mark.parametrize("case", CASES)
def test_a_replayed_recording_makes_exactly_the_same_updates(case):
    tape = Tape()
    replayed = trained(case, 12, lambda agent: record_steps(agent, tape))
    assert_close(replayed, trained(case, 12), rtol=0, atol=0)
    assert tape.replays >= 3 * tape.recordings > 0


def test_the_tape_freezes_what_python_decides_as_a_graph_would():
    total, values, tape = torch.zeros(1), iter([1, 10, 100]), Tape()
    replay = tape.record(lambda: total.add_(next(values)))
    for _ in range(3):
        replay()
    assert total == 3
    with pytest.raises(AssertionError, match="would wait"):
        tape.record(total.item)


@pytest.mark.parametrize(
    ("case", "graphs"),
    [
        ("rainbow", 1),
        ("psrl", 1),
        ("sac", 2),
        ("ppo", 1),
        ("tempal", 2),
        pytest.param("rainbow with everything", 2, marks=pytest.mark.slow),
        pytest.param("sac with everything", 3, marks=pytest.mark.slow),
        pytest.param("ppo with everything", 2, marks=pytest.mark.slow),
    ],
)
def test_each_loss_is_one_graph_that_is_traced_once_and_matches_eager(case, graphs):
    traced = []

    def backend(graph, inputs):
        traced.append(graph)
        return graph

    assert_close(trained(case, 3, lambda agent: compile_losses(agent, backend)), trained(case, 3))
    assert len(traced) == graphs


@pytest.mark.slow
@pytest.mark.parametrize("case", ["psrl", "sac", "ppo"])
def test_compiled_kernels_give_the_same_losses_and_gradients(case):
    def with_gradients(prepare):
        agents = []
        results, _ = trained(case, 1, lambda agent: (prepare(agent), agents.append(agent)))
        return results, [parameter.grad for parameter in agents[0].parameters()]

    assert_close(with_gradients(compile_losses), with_gradients(id), rtol=1e-3, atol=1e-4)


def test_padding_a_rollout_keeps_its_frames_where_they_were():
    seen = Seen(torch.arange(5), torch.arange(5) * 10).padded()
    assert (len(seen.frames), len(seen.embeddings)) == (8, 8)
    assert seen.embeddings[:5].tolist() == [0, 10, 20, 30, 40]
    assert seen.frames[:5].tolist() == [0, 1, 2, 3, 4]


def test_a_gpus_settings_change_nothing_on_a_cpu(train):
    settings = {"learner.cuda_graph": True, "learner.overlap": True, "precision": "tf32"}
    plain, asked = (train(settings=given).summary for given in ({"precision": "fp32"}, settings))
    assert asked["weights_sha256"] == plain["weights_sha256"]
    assert asked["placement"]["roles"]["learner"]["precision"] == "fp32"


def test_nothing_untried_is_on_by_default_or_counts_as_a_departure(monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: True)
    assert not hardware.wants_bf16("auto", torch.device("cuda"))
    assert not any(resolve("psrl", settings={"env.id": "Catch"}).learner.model_dump().values())
    assert departures(resolve("psrl", settings={"env.id": "Catch", "learner.compile": True})) == {}


def test_a_users_code_is_kept_out_of_a_cuda_graph():
    own = {"objectives.mine.type": "rl_repr.objectives.spr:SPR", "learner.cuda_graph": True}
    with pytest.raises(ConfigError, match="spr:SPR would silently stand still"):
        resolve("der", settings={"env.id": "Catch"} | own)


@needs_gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_cuda_graph_makes_the_same_updates(case, compiled):
    def results(graph):
        config = LearnerConfig(compile=compiled, cuda_graph=graph)
        return trained(case, 10, lambda agent: accelerate(agent, config), "cuda")[0]

    hardware.use_tf32("fp32", torch.device("cuda"))
    assert_close(results(graph=True), results(graph=False), rtol=0.02, atol=0.02)


@needs_gpu
@pytest.mark.parametrize("recipe", ["der", "ppo"])
def test_overlapped_transfers_deliver_the_same_batches_and_weights(train, recipe):
    runs = [train(recipe, device="cuda", settings={"learner.overlap": on}) for on in (False, True)]
    plain, overlapped = (read_metrics(run.directory)[-2]["loss/total"] for run in runs)
    assert overlapped == pytest.approx(plain, rel=0.02, abs=0.02)
