"""Crop and translate, and the views that acting sees."""

import pytest
import torch

from pairings import Pairing
from rl_repr import ConfigError
from rl_repr.networks.augment import AugmentationConfig, augment, centre, random_recrop
from rl_repr.recipes.resolution import resolve

# Two frames of 4×4, whose pixels are their own numbers from 1.
STACK = torch.arange(1, 33, dtype=torch.uint8).view(1, 2, 1, 4, 4)


def draws(count=600, **settings):
    torch.manual_seed(0)
    pixels = augment(STACK.repeat(count, 1, 1, 1, 1), AugmentationConfig(**settings)).pixels
    return (255 * pixels).round().byte().unique(dim=0)


def test_crop_draws_every_window_one_for_a_whole_stack():
    windows = [STACK[..., y : y + 2, x : x + 2] for y in range(3) for x in range(3)]
    assert draws(crop=2).equal(torch.cat(windows))
    assert centre(STACK, AugmentationConfig(crop=2)).equal(windows[4])


def test_translate_moves_a_stack_over_black():
    found = draws(translate=1)
    assert len(found) == 9
    down_right = [[0, 0, 0, 0], [0, 1, 2, 3], [0, 5, 6, 7], [0, 9, 10, 11]]
    assert found[0, 0, 0].tolist() == down_right
    assert found[:, 1].equal((found[:, 0] + 16) * (found[:, 0] > 0))


def test_a_canvas_keeps_the_whole_frame_and_acting_sees_it_in_the_middle():
    found = draws(translate=1, canvas=True)
    assert found.shape == (9, 2, 1, 6, 6)
    assert (found.sum(dim=(1, 2, 3, 4)) == STACK.sum()).all()
    middle = centre(STACK, AugmentationConfig(translate=1, canvas=True))
    assert middle.shape == (1, 2, 1, 6, 6)
    assert middle[..., 1:5, 1:5].equal(STACK)


def test_curls_view_crops_pads_and_crops_again():
    torch.manual_seed(0)
    rows = random_recrop(STACK.repeat(600, 1, 1, 1, 1), 1)[:, 0, 0, 1]
    columns = {tuple(row) for row in ((rows - 1) % 4).tolist()}
    assert columns == {(0, 0, 1, 2), (0, 1, 2, 2), (1, 1, 2, 3), (1, 2, 3, 3)}


@pytest.mark.parametrize(
    ("augmentation", "shared"), [("translate", True), ("crop", False), ("shift", False)]
)
def test_only_translate_moves_a_stack_and_the_next_alike(augmentation, shared):
    context = Pairing("rad", {"augmentation": augmentation}, env="Reach").context([5] * 16)
    assert context.query.pixels[:, 1:].equal(context.following().pixels[:, :-1]) == shared
    assert len(context.query.pixels.unique(dim=0)) > 8


def test_naming_augmentations_replaces_the_recipes():
    def chosen(text, **settings):
        config = resolve("psrl", settings={"env": "walker-walk", "augmentation": text} | settings)
        return config.augmentation.model_dump(exclude_defaults=True), config.env.stored_size

    assert chosen("none") == ({}, 84)
    assert chosen("crop") == ({"crop": 16}, 100)
    assert chosen("shift+intensity") == ({"shift": 4, "intensity": 0.05}, 84)
    assert chosen("translate", **{"augmentation.translate": 2}) == ({"translate": 2}, 84)
    with pytest.raises(ConfigError, match="nearest is 'translate'"):
        chosen("translation")
