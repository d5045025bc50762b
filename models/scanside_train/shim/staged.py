"""The shipped network: small CNNs with the field's physics between them.

An opening CNN turns the baseline's field into several wanted fields, one per proposal. Each stage then works
out a proposal's present field, has a CNN say what field to want instead, and projects that back on the
channels' modes. A small controller sets the step, the momentum and the price of power. With its last layers
at zero, as before training, a stage is one round of damped variable exchange.

Amplitudes of modes are `(regions, proposals, 2 × modes)`, and fields are `(regions, proposals, points)`.
"""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from scanside.shim.network.inputs import GRID

PROPOSALS = 4
STAGES = 10
_WIDTH = 16
_TINY = 1e-6
_FIRST_LOG_PRICE, _LOG_PRICES = -5.0, (-11.0, 1.0)

Layer = TypeVar("Layer", nn.Conv2d, nn.Linear)


class Modes:
    """Converts between amplitudes of the channels' orthonormal modes and their field at the sample points.

    `real` and `imaginary` are `(regions, modes, points)`. `share`, `(regions, points)`, is each point's
    weight in its region's mean.
    """

    def __init__(self, real: Tensor, imaginary: Tensor, share: Tensor) -> None:
        self._to_real, self._to_imaginary = torch.cat([real, -imaginary], 1), torch.cat([imaginary, real], 1)
        self._share = share[:, :, None]
        self._from_real = self._to_real.mT * self._share
        self._from_imaginary = self._to_imaginary.mT * self._share
        self.inside = (share > 0).float()[:, None]

    def field(self, amplitudes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the field's real part, imaginary part and magnitude."""
        real, imaginary = amplitudes @ self._to_real, amplitudes @ self._to_imaginary
        return real, imaginary, (real * real + imaginary * imaginary + _TINY).sqrt()

    def nearest(self, real: Tensor, imaginary: Tensor) -> Tensor:
        """Returns the least-squares amplitudes for a wanted field: its inner product with each mode."""
        return real @ self._from_real + imaginary @ self._from_imaginary

    def mean(self, field: Tensor) -> Tensor:
        """Returns a real field's mean over its region, `(regions, proposals, 1)`."""
        return field @ self._share + _TINY


class _State(NamedTuple):
    amplitudes: Tensor
    before_momentum: Tensor
    last_field: Tensor
    log_price: Tensor
    """Of forward power, against uniformity."""


class StagedNetwork(nn.Module):
    """Proposes four shims for each region, by an opening CNN and ten unrolled stages."""

    def __init__(self) -> None:
        super().__init__()
        self.opening = _Opening()
        self.first_log_price = nn.Parameter(torch.full((PROPOSALS, 1), _FIRST_LOG_PRICE))
        self.stages = nn.ModuleList(_Stage(0.5 if 0 < index < STAGES - 1 else 0.0) for index in range(STAGES))

    def forward(
        self,
        modes_real: Tensor,
        modes_imaginary: Tensor,
        share: Tensor,
        start: Tensor,
        mode_power: Tensor,
        limit: Tensor,
    ) -> Tensor:
        """Returns the proposals' amplitudes, `(regions, proposals, 2 × modes)`.

        The first three arguments are those of `Modes`. `start` holds the baseline's amplitudes, `mode_power`
        the forward power per squared amplitude, and `limit` the most power, both over the baseline's.
        """
        modes = Modes(modes_real, modes_imaginary, share)
        squares = torch.cat([modes_real * modes_real, modes_imaginary * modes_imaginary], 1)
        reach = (mode_power.reciprocal() @ squares + _TINY).sqrt()
        real, imaginary, field = modes.field(start)
        wanted_real, wanted_imaginary = self.opening(field, reach / modes.mean(reach), modes.inside)
        # Wanted phases are relative to the baseline's, so a phase common to a voxel's channels cancels.
        real, imaginary = real / field, imaginary / field
        amplitudes = modes.nearest(
            wanted_real * real - wanted_imaginary * imaginary,
            wanted_real * imaginary + wanted_imaginary * real,
        ) / (1 + self.first_log_price.exp() * mode_power)
        state = _State(amplitudes, amplitudes, field, self.first_log_price.expand(share.shape[0], -1, -1))
        inside, log_limit = _as_images(modes.inside.expand(-1, PROPOSALS, -1)), limit.log()
        for stage in self.stages:
            state = stage(state, modes, inside, mode_power, log_limit)
        return state.amplitudes


class _Opening(nn.Module):
    """Each proposal's first wanted field: its own phase ramp, plus what the CNN makes of the baseline."""

    position: Tensor

    def __init__(self) -> None:
        super().__init__()
        line = torch.linspace(-1, 1, GRID)
        self.register_buffer("position", torch.stack(torch.meshgrid(line, line, indexing="ij")))
        self.ramps = nn.Parameter(0.7 * torch.randn(PROPOSALS, 3))
        self.cnn = nn.Sequential(
            nn.Conv2d(5, _WIDTH, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=2, dilation=2),
            nn.ReLU(),
            _zeroed(nn.Conv2d(_WIDTH, 2 * PROPOSALS, 1)),
            nn.Upsample(scale_factor=2),
        )

    def forward(self, field: Tensor, reach: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        """`reach` is the most field that a unit of power could give at each point, over its mean."""
        images = [_as_images(image) for image in (3 * (field - inside), 2 * (reach - inside), inside)]
        wanted = self.cnn(torch.cat([*images, self.position.expand(images[0].shape[0], -1, -1, -1)], 1))
        x, y = self.position
        phase = torch.tensordot(self.ramps, torch.stack([x, y, x * x + y * y]), 1)
        wanted = wanted + torch.cat([phase.cos(), phase.sin()])
        by_region = wanted.reshape(field.shape[0], -1, 2 * PROPOSALS, GRID * GRID).transpose(1, 2).flatten(2)
        return by_region[:, :PROPOSALS], by_region[:, PROPOSALS:]


class _Stage(nn.Module):
    def __init__(self, momentum: float) -> None:
        super().__init__()
        self.cnn = nn.Sequential(
            nn.Conv2d(3, _WIDTH, 4, stride=2, padding=1),
            nn.ReLU(),
            _zeroed(nn.Conv2d(_WIDTH, 4, 1), bias=1.0),
            nn.PixelShuffle(2),
        )
        self.controller = nn.Sequential(
            nn.Linear(4, _WIDTH), nn.ReLU(), _zeroed(nn.Linear(_WIDTH, 3), bias=[0.0, 1.0, momentum])
        )

    def forward(
        self, state: _State, modes: Modes, inside: Tensor, mode_power: Tensor, log_limit: Tensor
    ) -> _State:
        real, imaginary, size = modes.field(state.amplitudes)
        mean = modes.mean(size)
        amplitudes, field = state.amplitudes / mean, size / mean
        # The factors here and below bring each input to a size of about 1.
        images = [4 * (_as_images(field) - inside), 8 * _as_images(field - state.last_field), inside]
        gain = self.cnn(torch.cat(images, 1)).reshape(size.shape) / size
        nearest = modes.nearest(gain * real, gain * imaginary)

        squares = amplitudes * amplitudes
        log_power = (squares @ mode_power.mT + _TINY).log()
        excess = (log_power - log_limit).clamp(-1, 1)
        variance = (squares.sum(2, keepdim=True) - 1).clamp(max=0.3)
        readings = [2 * excess, 0.5 * log_power, 0.5 * (state.log_price - _FIRST_LOG_PRICE), 20 * variance]
        nudge, step, momentum = self.controller(torch.cat(readings, 2)).split(1, 2)
        log_price = (state.log_price + excess + nudge).clamp(*_LOG_PRICES)
        moved = (amplitudes + step * (nearest - amplitudes)) / (1 + log_price.exp() * mode_power)
        return _State(moved + momentum * (moved - state.before_momentum), moved, field, log_price)


def _as_images(fields: Tensor) -> Tensor:
    return fields.reshape(-1, 1, GRID, GRID)


def _zeroed(layer: Layer, bias: float | list[float] = 0.0) -> Layer:
    assert layer.bias is not None
    with torch.no_grad():
        layer.weight.zero_()
        layer.bias.copy_(torch.tensor(bias))
    return layer
