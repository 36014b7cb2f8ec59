"""Encoders and augmentation."""

import itertools

import pytest
import torch

from rl_repr.compute.hardware import has_bf16
from rl_repr.networks.augment import AugmentationConfig, augment, random_shift
from rl_repr.networks.encoders import EncoderConfig
from rl_repr.networks.layers import FoldingConv2d, flatten, min_max, to_unit_range
from rl_repr.networks.linear import linear

SIZE = 44  # the smallest frame with a 2×2 latent


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_min_max_scales_each_sample_over_all_its_channels():
    latent = torch.tensor([[2.0, 4, 6, 10], [-1, 0, 1, 1], [3, 3, 3, 3]]).view(3, 2, 1, 2)
    expected = torch.tensor([[0, 0.25, 0.5, 1], [0, 0.5, 1, 1], [0, 0, 0, 0]])
    torch.testing.assert_close(min_max(latent).view(3, 4), expected)


def test_flatten_keeps_each_cells_channels_together():
    assert flatten(torch.tensor([[[[1, 2]], [[10, 20]]]])).tolist() == [[1, 10, 2, 20]]


def test_bytes_map_onto_the_unit_range():
    scaled = to_unit_range(torch.tensor([0, 51, 255], dtype=torch.uint8))
    torch.testing.assert_close(scaled, torch.tensor([0, 0.2, 1]))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("fusion", ["early", "late"])
@pytest.mark.parametrize(("convolutions", "shape"), [("nature", (64, 7, 7)), ("small", (64, 4, 4))])
def test_latents_cover_the_frame(convolutions, shape, fusion, channels):
    encoder = EncoderConfig(convolutions=convolutions, fusion=fusion).build((4, channels, 84, 84))
    assert encoder.latent_shape == shape
    assert encoder(torch.rand(2, 4, channels, 84, 84)).latent.shape == (2, *shape)


@pytest.mark.parametrize("channels", [1, 3])
def test_early_fusion_is_the_convolutions_on_the_stacked_channels(channels):
    encoder = EncoderConfig().build((4, channels, SIZE, SIZE))
    stacks = torch.rand(2, 4, channels, SIZE, SIZE)
    plain = encoder.convolutions(torch.cat(stacks.unbind(1), dim=1))
    torch.testing.assert_close(encoder(stacks).latent, plain)


def test_late_fusion_encodes_each_frame_alone_but_fuses_them_in_order():
    encoder = EncoderConfig(fusion="late").build((4, 3, SIZE, SIZE))
    stacks = torch.rand(2, 4, 3, SIZE, SIZE)
    forwards, backwards = encoder(stacks), encoder(stacks.flip(1))
    torch.testing.assert_close(forwards.frame_latents[:, 2], encoder.convolutions(stacks[:, 2]))
    torch.testing.assert_close(backwards.frame_latents, forwards.frame_latents.flip(1))
    assert (forwards.latent - backwards.latent).abs().max() > 0.01


def test_identical_stacks_get_independent_shifts_each_shared_by_its_frames():
    # A pixel's value is 100·frame + 25·channel + 5·y + x, so it tells where it came from.
    layers = 100 * torch.arange(2).view(2, 1, 1, 1) + 25 * torch.arange(3).view(3, 1, 1)
    stack = (layers + torch.arange(25).view(5, 5)).byte()
    shifted = random_shift(stack.repeat(500, 1, 1, 1, 1), pad=2)

    seen = set()
    for result in shifted:
        y, x = divmod(int(result[0, 0, 2, 2]), 5)
        rows, columns = ((torch.arange(5) + centre - 2).clamp(0, 4) for centre in (y, x))
        assert result.equal(stack[:, :, rows][..., columns])
        seen.add((y - 2, x - 2))
    assert seen == set(itertools.product(range(-2, 3), repeat=2))


def test_intensity_draws_one_clipped_gain_for_each_stack():
    ones = torch.ones(4000, 2, 3, 2, 2)
    gains = augment(ones, AugmentationConfig(intensity=0.05)).inputs.flatten(1)
    assert gains.equal(gains[:, :1].expand_as(gains))
    assert [gains.min(), gains.max()] == pytest.approx([0.9, 1.1])
    # A standard normal clipped at ±2 has a standard deviation of 0.959.
    assert gains.std() == pytest.approx(0.05 * 0.959, rel=0.03)


@pytest.mark.parametrize(("pad", "scale"), [(0, 0), (4, 0), (0, 0.05), (4, 0.05)])
def test_augmentation_leaves_its_inputs_alone_and_zero_switches_it_off(pad, scale):
    stored = torch.randint(256, (8, 4, 1, 12, 12), dtype=torch.uint8)
    original = stored.clone()
    shifted, brightened, draw = augment(stored, AugmentationConfig(shift=pad, intensity=scale))
    before_intensity = augment(stored, AugmentationConfig(shift=pad), draw).pixels
    assert stored.equal(original)
    assert shifted.equal(before_intensity)
    assert shifted.allclose(original / 255) == (pad == 0)
    assert brightened.equal(shifted) == (scale == 0)


@pytest.mark.parametrize(
    "dtype", [torch.float32, *[torch.bfloat16] * has_bf16(torch.device("cpu"))]
)
@pytest.mark.parametrize(("channels", "kernel", "stride"), [(1, 8, 4), (9, 8, 4), (32, 4, 2)])
def test_folding_changes_neither_a_convolution_nor_its_gradients(channels, kernel, stride, dtype):
    folding = FoldingConv2d(channels, 32, kernel, stride).to(memory_format=torch.channels_last)
    for size in range(kernel, 41):
        images = torch.rand(3, size, size, channels).permute(0, 3, 1, 2).requires_grad_()
        inputs = [images, folding.weight, folding.bias]
        plain = torch.conv2d(*inputs, stride)
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            folded = folding(images)
        found, expected = (
            [one, *torch.autograd.grad(one.float().square().sum(), inputs)]
            for one in (folded, plain)
        )
        for one, other in zip(found, expected, strict=True):
            assert (one - other).norm() < max(4 * torch.finfo(dtype).eps, 1e-4) * other.norm(), size


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("rows", [4, 32, 600])
def test_a_wide_layer_gives_the_same_whichever_way_it_multiplies(rows, onednn, monkeypatch):
    monkeypatch.setattr("rl_repr.networks.linear.ONEDNN_IS_FASTER", onednn)
    layer, features = torch.nn.Linear(700, 512), torch.randn(rows, 1400)[:, ::2].requires_grad_()

    def with_gradients(outputs):
        inputs = features, layer.weight, layer.bias
        slopes = torch.autograd.grad(outputs.square().mean(), inputs, create_graph=True)
        return outputs, *slopes, *torch.autograd.grad(slopes[0].square().sum(), layer.weight)

    found = with_gradients(linear(features, layer.weight, layer.bias))
    for ours, expected in zip(found, with_gradients(layer(features)), strict=True):
        assert (ours - expected).norm() < 1e-5 * expected.norm()
