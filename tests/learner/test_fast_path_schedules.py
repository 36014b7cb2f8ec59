"""A recorded or compiled step follows scheduled settings, which change in place between rounds."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from pairings import Pairing
from rl_learner.fast_path import FastPath, compiled
from tape import Tape

RATE = {"agent.learning_rate": "linear 1e-3 to 1e-6 over 3 updates"}
DISCOUNT = {"agent.discount": "linear 0.99 to 0.5 over 3 updates"}
SCHEDULES = {
    "der": RATE | DISCOUNT | {"agent.n_step": "linear 5 to 1 over 3 updates"},
    "sac": RATE | DISCOUNT,
    "ppo": RATE | {"agent.entropy_weight": "linear 1 to 0 over 3 updates"},
}


def trained(recipe, *, follow=True, **parts):
    """The metrics of three updates, and the final weights."""
    run = Pairing(recipe, SCHEDULES[recipe])
    path, metrics = FastPath(run.agent, **parts), []
    for update in range(3):
        run.agent.follow_schedules(steps=0, updates=update * follow)
        metrics.append(run.update())
    assert path.take_notices() == ()
    return metrics, run.agent.state_dict()


@pytest.mark.parametrize("recipe", SCHEDULES)
def test_one_recording_follows_the_schedules(recipe):
    tape, eager = Tape(), trained(recipe)
    assert_close(trained(recipe, recorder=tape), eager, rtol=0, atol=0)
    assert tape.replays > tape.recordings > 0
    unscheduled = trained(recipe, follow=False)[1]
    assert not all(torch.equal(eager[1][name], weight) for name, weight in unscheduled.items())


@pytest.mark.slow
@pytest.mark.parametrize("recipe", SCHEDULES)
@pytest.mark.usefixtures("compiled_kernels")
def test_a_compiled_loss_follows_the_schedules_without_compiling_again(recipe):
    assert_close(trained(recipe, compiler=partial(compiled, backend="eager")), trained(recipe))
