"""The CPU's optimiser step, against torch's plain one."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rl_repr.compute.optimization import descend, fused_adam


@pytest.mark.parametrize("max_norm", [None, 0.05, 1000])
@pytest.mark.parametrize("rate", [0.01, torch.tensor(0.01)])
def test_it_equals_clipping_and_then_plain_adam_in_every_group(max_norm, rate):
    torch.manual_seed(0)
    theirs = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Flatten(), nn.Linear(16, 1))
    ours = copy.deepcopy(theirs).to(memory_format=torch.channels_last)
    fused = fused_adam(ours[0].parameters(), learning_rate=rate, epsilon=0.01, beta1=0.5)
    plain = torch.optim.Adam(theirs[0].parameters(), 0.01, (0.5, 0.999), 0.01)
    for network, adam in ((ours, fused), (theirs, plain)):
        adam.add_param_group({"params": network[2].parameters(), "lr": 0.1, "weight_decay": 0.3})
    for images in torch.randn(5, 8, 3, 3, 3):
        norm = descend(fused, ours(images).square().mean(), max_norm)
        plain.zero_grad()
        theirs(images).square().mean().backward()
        assert_close(norm, nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or torch.inf))
        plain.step()
        assert_close(ours.state_dict(), theirs.state_dict())


def test_a_loss_in_double_precision_is_clipped_too():
    weight = nn.Parameter(torch.zeros(2))
    loss = weight.double() @ torch.tensor([3.0, 4.0], dtype=torch.float64)
    assert descend(fused_adam([weight], learning_rate=0.1), loss, max_norm=1) == 5
    assert_close(weight.grad, torch.tensor([0.6, 0.8]))
