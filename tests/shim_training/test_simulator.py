"""The field solver against the closed-form fields of a lossy dielectric sphere."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import lpmv, spherical_jn, spherical_yn

from scanside_train.shim.simulator.cohorts import one_coil_cohort
from scanside_train.shim.simulator.coils import Coil
from scanside_train.shim.simulator.fields import FieldSolver, grid_points, wavenumber

CPU = torch.device("cpu")
RADIUS_M, FREQUENCY_HZ, PERMITTIVITY = 0.09, 298e6, 52 - 33j  # A brain at 7 T.
CELL_M = 0.016  # As in the simulated heads.
K0 = wavenumber(FREQUENCY_HZ)
K1 = K0 * np.sqrt(PERMITTIVITY)
AXES_M = [np.arange(-0.0875, 0.09, 0.009)] * 3
POINTS_M = grid_points(AXES_M, CPU).double().numpy()
INSIDE = np.linalg.norm(POINTS_M, axis=-1) < RADIUS_M


@pytest.fixture(scope="module")
def sphere():
    return solver(CELL_M)


def solver(cell_m):
    def permittivity(points):
        return torch.where(points.norm(dim=-1) < RADIUS_M, PERMITTIVITY, 1)

    return FieldSolver(permittivity, np.full(3, RADIUS_M), cell_m, FREQUENCY_HZ, CPU)


def outgoing(order, x, derivative=False):
    return spherical_jn(order, x, derivative) - 1j * spherical_yn(order, x, derivative)


def transmission(order, contrast):
    """Mie's interior wave over the incident one: of E for `contrast` 1, of B for the permittivity."""

    def value_and_slope(wave, k):
        x = k * RADIUS_M
        return wave(order, x), wave(order, x) + x * wave(order, x, True)

    (j0, dj0), (h0, dh0) = value_and_slope(spherical_jn, K0), value_and_slope(outgoing, K0)
    j1, dj1 = value_and_slope(spherical_jn, K1)
    return (j0 * dh0 - dj0 * h0) / (j1 * dh0 - dj1 * h0 / contrast)


def around_x(points, amplitudes):
    """The sum of `amplitude × j(k r) × P¹(cos θ)` over orders from 1, circling the x axis in the sphere."""
    r = np.linalg.norm(points, axis=-1)
    size = sum(
        amplitude * spherical_jn(order, K1 * r) * -lpmv(1, order, points[:, 0] / r)
        for order, amplitude in enumerate(amplitudes, 1)
    )
    direction = np.cross([1, 0, 0], points)
    return size[:, None] * direction / np.linalg.norm(direction, axis=-1, keepdims=True)


def error(sphere, source, exact_b):
    exact = (exact_b[:, 0] + 1j * exact_b[:, 1]) / 2
    solved = sphere.b1_plus(source, AXES_M).numpy()[INSIDE, 0]
    relative = np.linalg.norm(solved - exact) / np.linalg.norm(exact)
    print(f"B1+ differs from the closed form by {relative:.1%}")
    return relative


def test_a_loop_beside_a_sphere_gives_the_mie_series(sphere):
    offset_m, loop_radius_m = 0.125, 0.05
    turn = np.linspace(0, 2 * np.pi, 97)
    corners = np.stack([0 * turn + offset_m, loop_radius_m * np.cos(turn), loop_radius_m * np.sin(turn)], -1)
    coil = Coil(corners[None], np.ones((1, 96)), np.eye(1, dtype=complex))
    reach = np.hypot(offset_m, loop_radius_m)
    n = np.arange(1, 21)
    incident = -0.5j * K0 * loop_radius_m * (2 * n + 1) / (n * (n + 1)) * outgoing(n, K0 * reach)
    amplitudes = incident * -lpmv(1, n, offset_m / reach) * transmission(n, 1)
    points = POINTS_M[INSIDE]
    slopes = [
        (around_x(points + step, amplitudes) - around_x(points - step, amplitudes)) / 2e-6
        for step in 1e-6 * np.eye(3)
    ]
    curl = sum(np.cross(axis, slope) for axis, slope in zip(np.eye(3), slopes, strict=True))
    assert error(sphere, partial(coil.potential, k=K0), curl) < 0.055


def test_an_electric_wave_which_charges_the_surface_gives_the_mie_field(sphere):
    def standing_wave(points):
        r = points.norm(dim=-1).numpy()
        divergence = -K0 * spherical_jn(1, K0 * r) * points[:, 0].numpy() / r
        return torch.tensor(np.stack([spherical_jn(0, K0 * r), 0 * r, 0 * r, divergence], -1)).cfloat()[
            :, None
        ]

    exact = around_x(POINTS_M[INSIDE], [K0 * transmission(1, PERMITTIVITY)])
    # This wave is near one of the sphere's resonances, which the grid shifts; a finer grid shifts it less.
    errors = [error(each, standing_wave, exact) for each in (solver(0.02), sphere)]
    assert errors[1] < min(0.14, 0.85 * errors[0])


def test_a_dipoles_divergence_is_that_of_its_potential():
    height_m = np.linspace(-0.1, 0.1, 25)
    corners = np.stack([0 * height_m + 0.12, 0 * height_m, height_m], -1)
    coil = Coil(corners[None], np.hanning(26)[None, 1:-1], np.eye(1, dtype=complex))
    points = torch.tensor(POINTS_M[INSIDE][::50])
    slopes = [
        (coil.potential(points + step, K0) - coil.potential(points - step, K0))[:, 0, axis] / 2e-3
        for axis, step in enumerate(1e-3 * torch.eye(3))
    ]
    divergence = coil.potential(points, K0)[:, 0, 3]
    assert (sum(slopes) - divergence).norm() < 0.01 * divergence.norm()


def test_a_simulated_head_is_repeatable_and_bright_in_the_centre():
    head, again = (next(one_coil_cohort(1, seed=3, device=CPU, cells=300)) for _ in range(2))
    np.testing.assert_array_equal(head.b1, again.b1)
    field = np.abs(head.b1 @ head.baseline)
    brightest = np.unravel_index(field.argmax(), field.shape)
    assert 4 * np.linalg.norm(brightest - np.argwhere(head.mask).mean(0)) < 50  # mm
    assert 0.15 < field[head.mask].std() / field[head.mask].mean() < 0.4
    assert not head.b1[~head.mask].any()
