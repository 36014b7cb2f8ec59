"""The correlation volume, the flow's geometry, the warp and the flow's losses, by hand."""

import pytest
import torch
from torch import nn

from rl_repr.networks.encoders import EncoderConfig
from rl_repr.objectives.psrl.correlation import Correlation
from rl_repr.objectives.psrl.flow import FlowNetwork, Grid, Resample, _gathered, latent_grids, warp
from rl_repr.objectives.psrl.photometric import halved, photometric_errors, roughness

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


def test_the_warp_that_repeats_on_a_gpu_has_the_same_values_and_gradients():
    torch.manual_seed(0)
    source, flow = torch.rand(2, 3, 5, 6).requires_grad_(), torch.randn(2, 2, 5, 6).requires_grad_()
    gathered = _gathered(
        source, flow[:, 0] + torch.arange(6), flow[:, 1] + torch.arange(5)[:, None]
    )
    direction = torch.randn_like(source)
    results = [
        (warped, *torch.autograd.grad(warped, (source, flow), direction))
        for warped in (gathered, warp(source, flow))
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("x", "expected"),
    # The first column stays. The others change by 1, and after the warp are off by these.
    [(-1, (0, 2 / 3, 0, 1 / 3)), (0, (2 / 3, 2 / 3, 0, 0)), (1, (1, 2 / 3, 1 / 3, 1 / 3))],
)
def test_errors_are_kept_apart_for_pixels_that_changed_and_those_that_did_not(x, expected):
    moved_right = torch.tensor([[[[0.0, 0, 1], [10, 10, 11]]]])
    errors = photometric_errors(image=moved_right, source=IMAGE, flow=uniform_flow(x, 0))
    assert torch.cat(errors).tolist() == pytest.approx(expected, abs=1e-6)


def test_a_change_in_one_plane_of_many_counts_as_one_in_rgb_does():
    def unwarped(planes):
        source = torch.zeros(1, planes, 2, 3)
        image = torch.cat([source[:, 1:], torch.ones(1, 1, 2, 3)], dim=1)
        return photometric_errors(image=image, source=source, flow=uniform_flow(0, 0)).unwarped

    assert [unwarped(planes).item() for planes in (1, 3, 32)] == pytest.approx([1, 1 / 3, 1 / 3])


def test_a_flow_is_read_between_its_vectors_and_in_the_new_grids_cells():
    # Vectors at pixels 1.5 and 5.5; columns wanted at 0.5, 2.5, 4.5 and 6.5, and a row at 3.5.
    vectors, columns, row = Grid(2, 4, 4), Grid(4, 2, 2), Grid(1, 8, 8)
    flow = torch.tensor([[[[0.0, 8], [0, 8]], [[0, 0], [16, 16]]]])
    found = Resample((vectors, vectors), (row, columns))(flow)
    assert found.tolist() == [[[[0, 1, 3, 4]], [[1, 1, 1, 1]]]]


@pytest.mark.parametrize("convolutions", ["nature", "small", "control", "compact"])
@pytest.mark.parametrize("size", [64, 84])
def test_cells_and_vectors_stand_on_the_pixels_that_they_come_from(convolutions, size):
    encoder = EncoderConfig(fusion="late", convolutions=convolutions).build((1, 1, size, size))
    for parameter in encoder.parameters():
        nn.init.constant_(parameter, 0.01)
    frame = torch.ones(1, 1, size, size, requires_grad=True)
    encoder.convolve(frame)[0, :, 1, 0].sum().backward()
    seen = frame.grad[0, 0].nonzero().float()
    rows, columns = latent_grids(encoder)
    assert seen.mean(dim=0).tolist() == [rows.centres()[1], columns.centres()[0]]

    network, features = FlowNetwork(encoder, radius=1), torch.zeros(1, *encoder.latent_shape)
    features[0, :, 1, 0] = 1
    painted = network.output(features)[0, 0].nonzero()
    places = [grid.centres()[at].mean() for grid, at in zip(network.grids, painted.T, strict=True)]
    assert places == pytest.approx(seen.mean(dim=0).tolist(), abs=1e-4)


def test_roughness_averages_over_both_axes_and_components():
    flow = torch.tensor([[[[0.0, 3], [0, 3]], [[0, 0], [-1, -1]]]])
    # Eight differences: x has 3, 3 across; y has −1, −1 down; four zeros each count 10⁻³.
    assert roughness(flow).item() == pytest.approx((3 + 3 + 1 + 1 + 4e-3) / 8)
    assert roughness(uniform_flow(5, -2)).item() == pytest.approx(1e-3)


def test_correlation_is_a_cosine_less_its_reverse_in_time_and_zero_outside():
    # One row of two cells. The channels' means over both maps are (10, 20), which leaves
    # a = (3, 4), (−3, 0) and b = (0, 2), (0, −6).
    # To the right, a·b is −0.8 and b·a is 0; to the left, a·b is 0 and b·a is −0.8.
    a = torch.tensor([[[[13.0, 7]], [[24, 20]]]])
    b = torch.tensor([[[[10.0, 10]], [[22, 14]]]])
    expected = torch.zeros(3, 3, 2)  # [dy + 1, dx + 1, x]
    expected[1, 2, 0], expected[1, 0, 1] = -0.8, 0.8
    torch.testing.assert_close(Correlation(1, 2, radius=1)(a, b).reshape(3, 3, 2), expected)


@pytest.mark.parametrize(("dx", "dy"), [(2, 0), (0, -1), (-3, 2)])
def test_correlation_peaks_at_the_displacement(dx, dy):
    a = torch.randn(1, 1024, 7, 9, generator=torch.Generator().manual_seed(0))
    volume = Correlation(7, 9, radius=3)(a, a.roll((dy, dx), dims=(2, 3)))
    peak, offset = volume[0, :, 3, 4].max(dim=0)
    assert divmod(int(offset), 7) == (dy + 3, dx + 3)
    assert peak == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("height", "width", "radius"), [(5, 8, 3), (2, 2, 3), (17, 16, 1)])
def test_the_tiled_correlation_equals_all_pairs_in_value_and_gradient(
    monkeypatch, height, width, radius
):
    monkeypatch.setattr("rl_repr.objectives.psrl.correlation._CELLS_IN_A_PIECE", 80)
    torch.manual_seed(0)
    maps = torch.randn(2, 3, 4, height, width, requires_grad=True)
    direction, results = torch.randn(3, (2 * radius + 1) ** 2, height, width), []
    for most_cells in (0, 1000):
        monkeypatch.setattr(
            "rl_repr.objectives.psrl.correlation._MOST_CELLS_FOR_ALL_PAIRS", most_cells
        )
        volume = Correlation(height, width, radius)(*maps)
        results.append((volume, *torch.autograd.grad(volume, maps, direction)))
    torch.testing.assert_close(*results)


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("convolutions", "size", "vectors"),
    [("nature", 44, 11), ("nature", 84, 21), ("control", 83, 42)],
)
def test_a_new_flow_covers_the_frame_and_is_small_but_zero_only_between_equal_frames(
    convolutions, size, vectors
):
    torch.manual_seed(0)
    encoder = EncoderConfig(fusion="late", convolutions=convolutions).build((1, 1, size, size))
    network, (a, b) = FlowNetwork(encoder, radius=3), torch.rand(2, 2, *encoder.latent_shape)
    assert network(a, b).shape == (2, 2, vectors, vectors)
    assert 0 < network(a, b).abs().max() < 1
    assert not network(a, a).any()


@pytest.mark.parametrize(("convolutions", "size"), [("nature", (84, 52)), ("control", (20, 23))])
def test_a_cpus_shortcuts_equal_the_layers_that_a_gpu_uses(convolutions, size):
    encoder = EncoderConfig(fusion="late", convolutions=convolutions).build((2, 3, *size))
    network, features = FlowNetwork(encoder, radius=1), torch.randn(2, *encoder.latent_shape)
    torch.testing.assert_close(network._spread(features), network.output(features))
    frames = torch.rand(2, 3, *size)
    torch.testing.assert_close(halved(frames), nn.functional.avg_pool2d(frames, 6, 2))
