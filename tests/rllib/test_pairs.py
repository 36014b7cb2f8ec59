"""The one fast test of the adapters. It imports them itself, since that imports RLlib."""

import torch


def test_a_partner_is_any_of_the_last_few_frames_of_the_episode():
    from rl_repr.rllib.auxiliary import PAIRED, PAIRS, draw_pairs

    frames = torch.arange(8).view(1, 8, 1, 1, 1).expand(300, -1, -1, -1, -1)
    ages = torch.tensor([0, 2, 50]).repeat(100)
    drawn = draw_pairs(frames, ages, window=4)
    gaps = drawn[PAIRS].diff(dim=1).flatten()
    assert [set(gaps[ages == age].tolist()) for age in (2, 50)] == [{1, 2}, {1, 2, 3, 4}]
    assert torch.equal(drawn[PAIRED], ages > 0)
