import numpy as np
import pytest

from scanside import design_shim, samples
from scanside.ptx.maps import Maps
from scanside.ptx.orientation import Orientation
from scanside.runtime.kernels import kernel
from scanside.runtime.run import Run
from scanside.runtime.simd.lanes import as_lanes, new_lanes
from scanside.shim.region.groups import Group
from scanside.shim.region.regions import Regions
from scanside.shim.region.subject import Subject
from scanside.shim.sqp.cost import add_gradients, evaluate, mean_curvature

NULL_WEIGHT, FIELD_FACTOR = 10.0, -0.3


@kernel
def differentiate(voxels, x, gradients, hessian):
    blocks = as_lanes(voxels)
    field = new_lanes(len(blocks), 3)
    evaluate(blocks, x, NULL_WEIGHT, field)
    add_gradients(blocks, field, NULL_WEIGHT, gradients[0], gradients[1])
    mean_curvature(blocks, field, NULL_WEIGHT, (1.0, FIELD_FACTOR), hessian)


def slopes(function, x, step):
    return np.array([function(x + move) - function(x - move) for move in step * np.eye(len(x))]) / (2 * step)


@pytest.mark.parametrize("channels", [2, 5, 8])
def test_gradients_and_hessian_match_finite_differences(channels):
    random = np.random.default_rng(channels)
    shape = (31, 29, 1)
    # Far from any null, where the Hessian is held back on purpose.
    b1 = random.uniform(0.4, 1, (*shape, 1)) * np.exp(1j * random.uniform(-0.6, 0.6, (*shape, channels)))
    b1 *= np.exp(2j * np.pi * random.random((*shape, 1)))
    weight, every = random.uniform(0.2, 1, shape), np.ones(channels, bool)
    subject = Subject(Maps(b1), Orientation((1, 1, 1), False), np.ones(shape, bool), weight, None)
    region = Regions(subject, [Group([0])], every.astype(complex), every, Run())
    maps, weight = b1.reshape(-1, channels) / region.unit, weight.ravel() / weight.max()

    def sums(x):
        g = np.abs(maps @ x.view(complex))
        return np.array([(g - 1) ** 2 + NULL_WEIGHT * np.maximum(0.75 - g, 0) ** 2, g]) @ weight

    x = (1 + 0.1 * random.normal(size=channels) + 0.1j * random.normal(size=channels)).view(float)
    gradients, hessian = np.zeros((2, len(x))), np.empty((len(x), len(x)))
    differentiate(region.blocks.values, x, gradients, hessian)
    expected = slopes(sums, x, 1e-6).T
    np.testing.assert_allclose(gradients, expected, atol=1e-4 * np.abs(expected).max())
    expected = slopes(lambda x: slopes(sums, x, 1e-6) @ [1, FIELD_FACTOR], x, 1e-6) / weight.sum()
    np.testing.assert_allclose(np.tril(hessian), np.tril(expected), atol=1e-3 * np.abs(expected).max())


def test_a_region_whose_hessian_is_sampled_still_ends_at_the_optimum_of_all_its_voxels():
    head = samples.head((48, 48, 8))
    # Nine of each voxel change no mean, but they are more than the Hessian reads, and fill several tiles.
    b1, mask = (image.repeat(3, 0).repeat(3, 1) for image in (head.b1, head.mask))
    small = design_shim(head.b1, head.mask, objective="cov")
    large = design_shim(b1, mask, objective="cov", baseline=small.baseline.weights)
    assert large.overall.cov == pytest.approx(small.overall.cov, rel=5e-4)
    assert large.overall.cov == pytest.approx(large.field[mask].std() / large.field[mask].mean(), 1e-5)
