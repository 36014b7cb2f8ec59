"""An optimiser's every parameter group is trained, and survives a checkpoint."""

import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from learners import make_learner
from rl_repr.agents.rainbow.agent import Rainbow
from rl_repr.agents.registry import AGENTS
from rl_repr.compute.optimization import descend, fused_adam


def test_descend_measures_clips_and_trains_every_group():
    a, b, other = (nn.Parameter(torch.zeros(1)) for _ in range(3))
    optimizer = torch.optim.SGD([{"params": [a]}, {"params": [b], "lr": 10}], lr=1)
    # The gradient (3, 4) has norm 5, and is clipped to (0.6, 0.8).
    assert descend(optimizer, (3 * a + 4 * b + other).sum(), max_norm=1) == 5
    assert_close(torch.cat([a, b]), torch.tensor([-0.6, -8]))
    assert other.grad is None


class Scheduled(Rainbow):
    """After its first update it slows its head down, and begins to train its encoder."""

    def __init__(self, *args):
        super().__init__(*args)
        self.optimizer = fused_adam(self.policy.head.parameters(), learning_rate=torch.tensor(1e-3))

    def update(self, clips, weights):
        if self.updates == 1:
            self.optimizer.param_groups[0]["lr"].mul_(0.1)
            self.optimizer.param_groups[0]["betas"] = (0.5, 0.9)
            encoder = list(self.policy.encoder.parameters())
            self.optimizer.add_param_group({"params": encoder, "lr": np.float32(0.01)})
        return super().update(clips, weights)


@pytest.mark.parametrize(("agent", "released"), [(Scheduled, False), (Rainbow, True)])
def test_a_resumed_learner_has_the_groups_that_it_had(monkeypatch, agent, released):
    monkeypatch.setitem(AGENTS, "rainbow", agent)
    unbroken, train, steps = make_learner()
    train()
    networks, arrays, rest = unbroken.save()
    rest = json.loads(json.dumps(rest)) | {"steps": steps, "updates": 2}
    if released:
        del rest["param_groups"]
    train()
    expected = unbroken.save()

    resumed, train, _ = make_learner()
    resumed.restore(networks, arrays, rest)
    train()
    np.testing.assert_equal(resumed.save(), expected)
