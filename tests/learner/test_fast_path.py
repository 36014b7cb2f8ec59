"""The guard: a wrong fast path leaves no trace, an honest one is kept, and subclasses keep it."""

import threading
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from learners import kept, make_learner, trained
from pairings import Pairing
from rl_learner import agent_state, fast_path
from rl_learner.fast_path import FastPath, compiled
from rl_learner.guard import Guard
from rl_repr.agents.rainbow.agent import Rainbow
from rl_repr.agents.registry import AGENTS
from tape import Tape

traced = partial(compiled, backend="eager")


def whole_state(case, updates=2, **parts):
    """All that the updates returned and left behind, and the path that made them."""
    made = []
    found = trained(case, updates, lambda agent: made.extend([agent, FastPath(agent, **parts)]))
    return (found, agent_state.training_state(made[0])), made[1]


@cache
def eager_state(case):
    return whole_state(case)[0]


def spoiling(change, only=""):
    """A compiler whose losses are `change`d. `only` is a part of the names of those that are."""

    def compiler(loss):
        def spoilt(*args):
            value, *rest = loss(*args)
            return change(value), *rest

        return spoilt if only in loss.__qualname__ else loss

    return compiler


def steeper(loss):
    return loss + 0.2 * (loss - loss.detach())


def broken(*_, **__):
    raise RuntimeError("Triton is missing")


def breaking(loss):
    return traced(lambda *args: (torch._dynamo.graph_break(), loss(*args))[1])


def stale(loss):
    seen = []
    return lambda *args: (seen.append(args[0]), loss(seen[0], *args[1:]))[1]


def misreporting(loss):
    def spoilt(*args):
        value, update = loss(*args)
        return value, update._replace(metrics=update.metrics | {"loss/rl": 1.1 * value.detach()})

    return spoilt


def shuffling_priorities(loss):
    def spoilt(*args):
        value, update = loss(*args)
        return value, update._replace(priorities=update.priorities.flip(0))

    return spoilt if loss.__name__ == "loss" else loss


def reversing_one_gradient(loss):
    """The loss, the gradient's norm and Adam's second moments all stay right."""
    bias = next(one for name, one in loss.__self__.named_parameters() if name.endswith("bias"))

    def spoilt(*args):
        value, rest = loss(*args)
        (gradient,) = torch.autograd.grad(value, bias, retain_graph=True)
        return value - 2 * (gradient * (bias - bias.detach())).sum(), rest

    return spoilt


class Faulty(Tape):
    """Its warm-up is sound, but `fault` stands in for the replay of its `nth` recording."""

    def __init__(self, fault, nth=1):
        super().__init__()
        self.fault, self.nth = fault, nth

    def record(self, work):
        replay = super().record(work)
        return partial(self.fault, replay) if self.recordings == self.nth else replay


def idle(replay):
    pass


def same_noise_for_ever(replay):
    with torch.random.fork_rng(devices=[]):
        replay()


WRONG = {
    "loss": ("rainbow", lambda: {"compiler": spoiling(lambda loss: 1.1 * loss)}),
    "gradient": ("rainbow", lambda: {"compiler": spoiling(steeper)}),
    "nan": ("rainbow", lambda: {"compiler": spoiling(lambda loss: torch.nan * loss)}),
    "one gradient": ("rainbow", lambda: {"compiler": reversing_one_gradient}),
    "logged loss": ("rainbow", lambda: {"compiler": misreporting}),
    "priorities": ("sac", lambda: {"compiler": shuffling_priorities}),
    "stale inputs": ("rainbow", lambda: {"compiler": stale}),
    "no compiler": ("rainbow", lambda: {"compiler": broken}),
    "graph break": ("rainbow", lambda: {"compiler": breaking}),
    "actor": ("sac", lambda: {"compiler": spoiling(steeper, "actor_values")}),
    "error after the critic's step": ("sac", lambda: {"compiler": spoiling(broken, "actor")}),
    "ppo": ("ppo", lambda: {"compiler": spoiling(steeper)}),
    "alignment": ("tempal", lambda: {"compiler": spoiling(steeper, "align_loss")}),
    "idle replay": ("rainbow", lambda: {"recorder": Faulty(idle)}),
    "failing replay": ("ppo", lambda: {"recorder": Faulty(broken)}),
    "frozen noise": ("drq", lambda: {"recorder": Faulty(same_noise_for_ever)}),
    "later variant": ("sac", lambda: {"recorder": Faulty(idle, nth=2)}),
}
RAISING = ("no compiler", "graph break", "error after the critic's step", "failing replay")


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_fast_path_is_named_once_and_leaves_no_trace(fault):
    case, parts = WRONG[fault]
    state, path = whole_state(case, **parts())
    assert_close(state, eager_state(case), rtol=0, atol=0)
    (notice,) = path.take_notices()
    assert "goes on eagerly" in notice
    assert ("disagreed" in notice) != (fault in RAISING), notice
    assert (str(path), path.take_notices()) == ("eager", ())


@pytest.mark.parametrize("fault", ["loss", "one gradient", "stale inputs", "idle replay"])
def test_the_coarsest_precision_hides_no_gross_fault(fault):
    case, parts = WRONG[fault]
    assert str(whole_state(case, 1, precision="bf16", **parts())[1]) == "eager"


def test_a_replay_that_ignores_new_inputs_is_caught(monkeypatch):
    call = fast_path.Recording.__call__
    monkeypatch.setattr(fast_path.Recording, "__call__", lambda self, _: call(self, self._inputs))
    state, path = whole_state("rainbow", recorder=Tape())
    assert_close(state, eager_state("rainbow"), rtol=0, atol=0)
    assert "disagreed" in path.take_notices()[0]


class Rounding(TorchFunctionMode):
    """Convolutions and linear layers see inputs with only so many bits after the leading one."""

    def __init__(self, bits):
        super().__init__()
        self.dropped = 23 - bits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.conv2d, torch.nn.functional.linear):
            args = tree_map_only(torch.Tensor, self.rounded, args[:2]) + args[2:]
        return function(*args, **kwargs or {})

    def rounded(self, tensor):
        bits = tensor.detach().view(torch.int32) + (1 << self.dropped - 1)
        return (
            tensor + ((bits >> self.dropped << self.dropped).view(torch.float32) - tensor).detach()
        )


def rounding(bits):
    def compiler(loss):
        def rounded(*args):
            with Rounding(bits):
                return loss(*args)

        return rounded

    return compiler


@pytest.mark.parametrize(("precision", "bits"), [("tf32", 10), ("bf16", 7)])
@pytest.mark.parametrize("case", ["rainbow", "psrl", "sac", "tempal"])
def test_honest_rounding_is_kept(case, precision, bits):
    _, weights = kept(case, 2, compiler=rounding(bits), precision=precision)
    assert any(not one.equal(eager_state(case)[0][1][name]) for name, one in weights.items())


def test_a_tipped_argmax_is_no_disagreement():
    agent = Pairing("der").agent
    near_tie = next(agent.parameters()).detach().as_strided((2,), (1,))
    near_tie.copy_(torch.tensor([1, 1 - 2**-22]))

    def step(_, error=0):
        return (near_tie + torch.tensor([0, error])).argmax().float()

    assert step(None) != step(None, 2**-20)
    Guard(agent, step, (), "fp32").check(partial(step, error=2**-20))


def test_a_slow_trial_is_not_taken_for_a_hang(monkeypatch):
    ticked = threading.Event()
    monkeypatch.setattr("rl_repr.compute.progress.report_progress", ticked.set)

    def waiting(loss):
        ticked.clear()
        assert ticked.wait(60)
        return loss

    kept("rainbow", 1, compiler=waiting)


@pytest.mark.parametrize("honest", [False, True])
def test_a_learner_reports_once_and_is_guarded_after_a_resume(monkeypatch, honest):
    compiler = spoiling(lambda loss: loss) if honest else spoiling(steeper)
    monkeypatch.setattr(torch, "compile", lambda loss, **_: compiler(loss))
    eager, train, steps = make_learner()
    train()
    networks, arrays, rest = eager.save()
    train(), train()
    expected = eager.save()

    resumed, train, _ = make_learner(**{"learner.compile": True})
    resumed.restore(networks, arrays, rest | {"steps": steps, "updates": 2})
    assert [len(train()), len(train())] == [not honest, 0]
    assert resumed.hardware()["path"] == ("compiled" if honest else "eager")
    np.testing.assert_equal(resumed.save(), expected)  # the priorities are among them


class Inheriting(Rainbow):
    pass


class Overriding(Rainbow):
    def step(self, clips, weights):
        return super().step(clips, weights=weights.sqrt())

    def loss(self, *args):
        loss, update = super().loss(*args)
        return 2 * loss, update


class CountingInItsStep(Rainbow):
    count = 0

    def step(self, clips, weights):
        self.count += 1
        return super().step(clips, weights / self.count)


class ReadingTheUpdates(Rainbow):
    def step(self, clips, weights):
        return super().step(clips, weights if self.updates < 2 else weights.flip(0))


class DecayingItsRate(Rainbow):
    def update(self, clips, weights):
        self.optimizer.param_groups[0]["lr"] = 1e-3 if self.updates < 2 else 1e-5
        return super().update(clips, weights)


class AnnealingItsLoss(Rainbow):
    def loss(self, *args):
        loss, update = super().loss(*args)
        return loss / (1 + self.updates), update


@pytest.mark.slow
@pytest.mark.parametrize("subclass", [Inheriting, Overriding])
def test_a_subclass_keeps_compilation_and_graphs(monkeypatch, subclass):
    monkeypatch.setitem(AGENTS, "rainbow", subclass)
    graphs, tape, eager = [], Tape(), trained("rainbow", 3)
    compiler = partial(compiled, backend=lambda graph, _: (graphs.append(graph), graph)[1])
    rerun = SimpleNamespace(record=lambda work: work)  # compiled code cannot be taped
    assert_close(kept("rainbow", 3, compiler=compiler, recorder=rerun), eager)
    assert_close(kept("rainbow", 3, recorder=tape), eager, rtol=0, atol=0)
    assert (len(graphs), tape.recordings) == (1, 1)


@pytest.mark.parametrize(
    ("subclass", "cause"),
    [(CountingInItsStep, "attributes"), (ReadingTheUpdates, "updates"), (DecayingItsRate, "lr")],
)
def test_python_state_never_stands_still_in_a_graph(monkeypatch, subclass, cause):
    monkeypatch.setitem(AGENTS, "rainbow", subclass)
    state, path = whole_state("rainbow", 4, compiler=lambda loss: loss, recorder=Tape())
    assert_close(state, whole_state("rainbow", 4)[0], rtol=0, atol=0)
    (notice,) = path.take_notices()
    assert f"{cause}, which changes, would stand still" in notice
    assert str(path) == "compiled"


@pytest.mark.slow
def test_a_loss_that_would_compile_at_every_update_goes_on_eagerly(monkeypatch):
    monkeypatch.setitem(AGENTS, "rainbow", AnnealingItsLoss)
    state, path = whole_state("rainbow", compiler=traced)
    assert_close(state, whole_state("rainbow")[0])
    (notice,) = path.take_notices()
    assert "AnnealingItsLoss.loss would have to be compiled again" in notice


def test_a_steps_own_error_is_not_swallowed(monkeypatch):
    monkeypatch.setattr(Rainbow, "td_loss", broken)
    with pytest.raises(RuntimeError, match="Triton"):
        whole_state("rainbow", recorder=Tape())
