"""Maxwell's equations in a lossy body, as a volume integral equation on a staggered grid.

With time dependence `exp(iωt)`, the field of a potential `A` is `E = (k² + ∇∇·) A` and `B ∝ ∇ × A`, and the
body adds `G * (ε − 1) E` to the coil's potential. Only the body is meshed, and space is open. The matrix is
factorised once, so further channels and coils around the same body cost little.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.constants import speed_of_light
from scipy.interpolate import CubicSpline
from scipy.special import ive
from torch import Tensor

Permittivity = Callable[[Tensor], Tensor]
"""From points `(..., 3)` in metres to the complex relative permittivity there."""
Source = Callable[[Tensor], Tensor]
"""From points `(n, 3)` to `(n, channels, 4)`: the potential's x, y, z and divergence in empty space."""

_MARGIN_CELLS = 1.5
_SPACE = (1, 2, 3)


def wavenumber(frequency_hz: float) -> float:
    """Returns k = 2πf / c in empty space, in rad/m."""
    return float(2 * np.pi * frequency_hz / speed_of_light)


class FieldSolver:
    """Solves for the field in one body, under any coil.

    The body must lie within `half_size_m` of the origin. Each component of the field is sampled on the cell
    edges along its own axis (a Yee grid).
    """

    def __init__(
        self,
        permittivity: Permittivity,
        half_size_m: NDArray[np.float64],
        cell_m: float,
        frequency_hz: float,
        device: torch.device,
    ) -> None:
        self._cell_m, self._k = cell_m, wavenumber(frequency_hz)
        self._shape = tuple(2 * int(np.ceil(half / cell_m + _MARGIN_CELLS)) for half in half_size_m)
        self._axes_m = [(np.arange(count) - count / 2 + 0.25) * cell_m for count in self._shape]
        self._nodes = grid_points(self._axes_m, device)
        self._edges = self._nodes + torch.eye(3, device=device).view(3, 1, 1, 1, 3) * cell_m / 2
        contrast = torch.stack([self._edge_permittivity(permittivity, axis) for axis in range(3)]) - 1
        self._in_body = contrast.abs() > 1
        green = _lattice_green(self._shape, self._k * cell_m).to(device)
        self._green_spectrum = torch.fft.fftn(torch.fft.ifftshift(green)) * cell_m**2
        matrix = self._coupling(-green)
        matrix.diagonal().add_(1 / contrast[self._in_body])
        self._factors = torch.linalg.lu_factor(matrix)

    def b1_plus(self, source: Source, axes_m: list[NDArray[np.float64]]) -> Tensor:
        """Returns (Bx + i By) / 2 as `(x, y, z, channels)` on the grid that the axes span, for B = ∇ × A."""
        potential = self._potential(source)

        def derivative(component: int, along: int) -> Tensor:
            values = potential[component]
            for axis, wanted in enumerate(axes_m):
                known = self._axes_m[axis] + (self._cell_m / 2 if axis == component else 0)
                weights = CubicSpline(known, np.eye(len(known)))(wanted, int(axis == along))
                values = torch.tensordot(values, torch.tensor(weights).to(values), dims=([0], [1]))
            return values.movedim(0, -1)

        return (derivative(2, 1) - derivative(1, 2) + 1j * (derivative(0, 2) - derivative(2, 0))) / 2

    def _potential(self, source: Source) -> Tensor:
        """The coil's and the body's together, as `(component, x, y, z, channels)`."""

        def part(points: Tensor, index: int) -> Tensor:
            return source(points.view(-1, 3))[..., index].reshape(*self._shape, -1)

        incident = torch.stack([part(self._edges[axis], axis) for axis in range(3)])
        divergence = part(self._nodes, 3)
        gradient = torch.stack([divergence.roll(-1, axis) - divergence for axis in range(3)]) / self._cell_m
        electric = self._k**2 * incident + gradient
        polarisation = torch.zeros_like(incident)
        polarisation[self._in_body] = torch.linalg.lu_solve(*self._factors, electric[self._in_body])
        spectrum = torch.fft.fftn(polarisation, s=self._green_spectrum.shape, dim=_SPACE)
        scattered: Tensor = torch.fft.ifftn(spectrum * self._green_spectrum[..., None], dim=_SPACE)
        return incident + scattered[:, : self._shape[0], : self._shape[1], : self._shape[2]]

    def _edge_permittivity(self, permittivity: Permittivity, axis: int) -> Tensor:
        """Tissues add in parallel across an edge and in series along it, which smooths the staircase."""
        offsets = grid_points([np.array([-1, 0, 1]) * self._cell_m / 3] * 3, self._nodes.device).movedim(
            axis, 0
        )
        samples = permittivity(self._edges[axis, ..., None, None, None, :] + offsets)
        return samples.mean((-2, -1)).reciprocal().mean(-1).reciprocal()

    def _coupling(self, green: Tensor) -> Tensor:
        """`(k² + ∇∇·) G` between every two edges in the body; it depends only on their offset."""
        flat = torch.arange(green.numel(), device=green.device, dtype=torch.int32).view(green.shape)
        places = [flat[inside.nonzero(as_tuple=True)] for inside in self._in_body]
        no_offset = flat[self._shape]

        def block(target: int, origin: int) -> Tensor:
            divergence = green - green.roll(1, origin)
            table = divergence.roll(-1, target) - divergence
            if target == origin:
                table += (self._k * self._cell_m) ** 2 * green
            return table.flatten()[places[target][:, None] - places[origin] + no_offset]

        return torch.cat([torch.cat([block(row, column) for column in range(3)], 1) for row in range(3)])


def grid_points(axes_m: list[NDArray[np.float64]], device: torch.device) -> Tensor:
    """Returns the coordinates `(x, y, z, 3)` of the grid that three axes span."""
    points = np.stack(np.meshgrid(*axes_m, indexing="ij"), axis=-1)
    return torch.tensor(points, dtype=torch.float32, device=device)


def _lattice_green(shape: tuple[int, ...], k_per_cell: float) -> Tensor:
    """`exp(−ikr) / 4πr` in cells, for offsets from `−shape` to `shape − 1`.

    Its static part is the exact inverse of the grid's own Laplacian, the integral over time of diffusion on
    the grid. That is finite at no offset, and keeps charges right at a contrast of fifty.
    """
    offsets = [np.abs(np.arange(-count, count)) for count in shape]
    log_times, step = np.linspace(-15, 19, 100, retstep=True)
    times = np.exp(log_times)
    x, y, z = (ive(offset[:, None], 2 * times) for offset in offsets)
    static = (x[:, None] * y) @ (z * times * step).T
    distance = np.sqrt(sum(offset**2 for offset in np.ix_(*offsets))) + 1e-9
    retarded = np.expm1(-1j * k_per_cell * distance) / (4 * np.pi * distance)
    return torch.tensor(static + retarded, dtype=torch.complex64)
