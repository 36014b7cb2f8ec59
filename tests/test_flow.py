"""The correlation volume, the warp and the flow's losses by hand, and the flow on known motion."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from rl_repr.networks.encoders import EncoderConfig
from rl_repr.objectives.psrl.flow import (
    Correlation,
    FlowNetwork,
    photometric_error,
    roughness,
    warp,
)

CELL = 12  # pixels
IMAGE = torch.tensor([[[[0.0, 1, 2], [10, 11, 12]]]])


def uniform_flow(x, y):
    return torch.tensor([x, y], dtype=torch.float32).view(1, 2, 1, 1).expand(1, 2, 2, 3)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (0, 0, [[0, 1, 2], [10, 11, 12]]),
        (1, 0, [[1, 2, 2], [11, 12, 12]]),
        (0, -1, [[0, 1, 2], [0, 1, 2]]),
        (-0.5, 0.25, [[2.5, 3, 4], [10, 10.5, 11.5]]),
        (50, -50, [[2, 2, 2], [2, 2, 2]]),
    ],
)
def test_warp_reads_at_the_flows_tip_and_repeats_the_border(x, y, expected):
    torch.testing.assert_close(warp(IMAGE, uniform_flow(x, y))[0, 0], torch.tensor(expected) * 1.0)


def test_warp_passes_the_images_slope_to_the_flow():
    flow = uniform_flow(0.5, 0.5).clone().requires_grad_()
    warp(IMAGE, flow)[0, 0, 0, 0].backward()
    torch.testing.assert_close(flow.grad[0, :, 0, 0], torch.tensor([1.0, 10]))


def test_photometric_error_is_the_mean_distance_after_warping_the_source():
    moved_right = torch.tensor([[[[0.0, 0, 1], [10, 10, 11]]]])
    errors = [
        photometric_error(image=moved_right, source=IMAGE, flow=uniform_flow(x, 0)).item()
        for x in (-1, 0, 1)
    ]
    # Each row is off by (0, 0, 0), (0, 1, 1) and (1, 2, 1).
    assert errors == pytest.approx([0, 2 / 3, 4 / 3], abs=1e-6)


def test_roughness_averages_over_both_axes_and_components():
    flow = torch.tensor([[[[0.0, 3], [0, 3]], [[0, 0], [-1, -1]]]])
    # Eight differences: x has 3, 3 across; y has −1, −1 down; four zeros each count 10⁻³.
    assert roughness(flow).item() == pytest.approx((3 + 3 + 1 + 1 + 4e-3) / 8)
    assert roughness(uniform_flow(5, -2)).item() == pytest.approx(1e-3)


def test_correlation_is_the_cosine_of_centred_cells_and_zero_outside():
    # One row of two cells. The channels' means over both maps are (10, 20), which leaves
    # a = (3, 4), (−3, 0) and b = (0, 2), (0, −6).
    a = torch.tensor([[[[13.0, 7]], [[24, 20]]]])
    b = torch.tensor([[[[10.0, 10]], [[22, 14]]]])
    expected = torch.zeros(3, 3, 2)  # [dy + 1, dx + 1, x]
    expected[1, 1, 0], expected[1, 2, 0] = 0.8, -0.8
    torch.testing.assert_close(Correlation(1, 2, radius=1)(a, b).reshape(3, 3, 2), expected)


@pytest.mark.parametrize(("dx", "dy"), [(2, 0), (0, -1), (-3, 2)])
def test_correlation_peaks_at_the_displacement(dx, dy):
    a = torch.randn(1, 16, 7, 9, generator=torch.Generator().manual_seed(0))
    volume = Correlation(7, 9, radius=3)(a, a.roll((dy, dx), dims=(2, 3)))
    peak, offset = volume[0, :, 3, 4].max(dim=0)
    assert divmod(int(offset), 7) == (dy + 3, dx + 3)
    assert peak == pytest.approx(1)


@pytest.mark.parametrize(("height", "width", "radius"), [(5, 8, 3), (2, 2, 3), (17, 16, 1)])
def test_the_tiled_correlation_equals_all_pairs_in_value_and_gradient(
    monkeypatch, height, width, radius
):
    monkeypatch.setattr("rl_repr.objectives.psrl.flow._CELLS_IN_A_PIECE", 80)
    torch.manual_seed(0)
    maps = torch.randn(2, 3, 4, height, width, requires_grad=True)
    direction, results = torch.randn(3, (2 * radius + 1) ** 2, height, width), []
    for most_cells in (0, 1000):
        monkeypatch.setattr("rl_repr.objectives.psrl.flow._MOST_CELLS_FOR_ALL_PAIRS", most_cells)
        volume = Correlation(height, width, radius)(*maps)
        results.append((volume, *torch.autograd.grad(volume, maps, direction)))
    torch.testing.assert_close(*results)


def test_the_tiled_correlation_compiles_as_one_graph():
    torch.manual_seed(0)
    maps, direction = torch.randn(2, 3, 4, 17, 16, requires_grad=True), torch.randn(3, 9, 17, 16)
    eager = Correlation(17, 16, radius=1)
    volumes = eager(*maps), torch.compile(eager, backend="aot_eager", fullgraph=True)(*maps)
    torch.testing.assert_close(*((v, *torch.autograd.grad(v, maps, direction)) for v in volumes))


def test_a_large_correlation_keeps_a_few_copies_of_its_maps_and_no_more():
    maps, kept = torch.randn(2, 4, 32, 35, 35, requires_grad=True), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        volume = Correlation(35, 35, radius=3)(*maps)
    assert volume.shape == (4, 49, 35, 35)
    assert sum(kept.values()) < 3 * maps.nbytes  # unfolding would keep 25 times as much


def test_two_blank_maps_do_not_correlate():
    blank = torch.linspace(0.1, 1, 64).view(1, 64, 1, 1).expand(1, 64, 7, 7)
    assert Correlation(7, 7, radius=3)(blank, blank).abs().max() < 1e-3


@pytest.mark.parametrize("size", [2, 7, 35])
def test_a_new_flow_has_the_latents_size_and_is_small_but_not_zero(size):
    torch.manual_seed(0)
    flow = FlowNetwork(offsets=49, width=32)(torch.rand(2, 49, size, size))
    assert flow.shape == (2, 2, size, size)
    assert 0 < flow.abs().max() < 0.05


def moving_textures(shifts):
    """[N, 2, 1, 84, 84] pairs of fresh textures; the second frame is moved by (x, y) pixels."""
    margin, side = CELL, 84 + 2 * CELL
    textures = F.interpolate(torch.rand(len(shifts), 1, 7, 7), side, mode="bilinear")
    pairs = []
    for texture, (x, y) in zip(textures, shifts, strict=True):
        corners = (margin, margin), (margin - y, margin - x)
        pairs.append(torch.stack([texture[:, t : t + 84, u : u + 84] for t, u in corners]))
    return torch.stack(pairs)


def learn_shifts(shifts, *, seed, updates):
    """Train an encoder and a flow network by eq. 2; the [shifts, 2] mean flow on new textures."""
    torch.manual_seed(seed)
    encoder = EncoderConfig(fusion="late").build((2, 1, 84, 84))
    correlation, network = Correlation(7, 7, radius=3), FlowNetwork(offsets=49, width=64)
    networks = torch.nn.ModuleList([encoder, network]).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(networks.parameters(), 1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)

    def estimate(pairs):
        return network(correlation(*encoder.encode_frames(pairs).unbind(1)))

    for _ in range(updates):
        pairs = moving_textures(shifts)
        first, second = F.avg_pool2d(pairs[:, :, 0], CELL).split(1, dim=1)
        flow = estimate(pairs)
        loss = photometric_error(image=first, source=second, flow=flow) + 0.01 * roughness(flow)
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        # A border cell's match can lie outside the frame.
        inner = estimate(moving_textures(shifts * 8))[:, :, 1:-1, 1:-1]
    return inner.mean(dim=(2, 3)).view(8, len(shifts), 2).mean(dim=0)


def test_the_flow_learns_to_recover_known_shifts_of_new_textures():
    shifts = [*itertools.product((-12, 0, 12), repeat=2), (6, 0), (-6, 0), (0, 6), (0, -6)]
    recovered = learn_shifts(shifts, seed=0, updates=300)
    torch.testing.assert_close(recovered, torch.tensor(shifts) / CELL, rtol=0, atol=0.2)
