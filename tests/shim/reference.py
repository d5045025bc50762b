"""The shim problem solved by SciPy's SLSQP from many starts, with nothing of scanside's."""

import numpy as np
from scipy.optimize import minimize


def score(rows, weights, objective, vops=None):
    """Lower is better. Each is a root, so that 1% here is 1% of CoV or of efficiency."""
    field = np.abs(rows @ weights)
    weights, g = weights / field.mean(), field / field.mean()
    if objective == "efficiency":
        return np.linalg.norm(weights)
    if objective == "sar-efficiency":
        return np.sqrt(((vops @ weights) @ weights.conj()).real.max())
    return np.sqrt(np.mean((g - 1) ** 2 + 10 * (objective == "uniform") * np.maximum(0.75 - g, 0) ** 2))


def best_weights(rows, baseline, objective, vops=None, phase_only=False, starts=30, max_power_ratio=2.0):
    """For one region's `(voxels, channels)` maps, under a SAR ratio of 1 where there are VOPs."""
    channels = len(baseline)
    rows = rows.astype(complex) / np.abs(rows @ baseline).mean()
    forms = np.eye(channels)[None] / (max_power_ratio * np.vdot(baseline, baseline).real)
    if vops is not None:
        forms = np.concatenate([forms, vops / ((vops @ baseline) @ baseline.conj()).real.max()])
    # The last variable is a bound on the VOPs, which `sar-efficiency` minimises.
    bounded = np.arange(len(forms)) > 0 if objective == "sar-efficiency" else np.zeros(len(forms), bool)

    def point(x):
        """Weights at a mean field of 1, their field, and the map from their gradient to that of `x`."""
        raw = np.exp(1j * x[:-1]) if phase_only else x[:channels] + 1j * x[channels:-1]
        field = rows @ raw
        mean = np.abs(field).mean()
        phase = np.exp(1j * np.angle(field))
        weights, normal = raw / mean, (phase.conj() @ rows).conj() / len(rows)

        def chain(gradient):
            gradient = (gradient - (gradient @ weights.conj()).real[..., None] * normal) / mean
            return (
                (gradient * raw.conj()).imag
                if phase_only
                else np.concatenate([gradient.real, gradient.imag], -1)
            )

        return weights, np.abs(field) / mean, phase, chain

    def cost(x):
        if objective == "sar-efficiency":
            return x[-1], np.eye(len(x))[-1]
        weights, g, phase, chain = point(x)
        if objective == "efficiency":
            return np.vdot(weights, weights).real, np.append(chain(2 * weights), 0)
        lack = (objective == "uniform") * np.maximum(0.75 - g, 0)
        gradient = (((2 * (g - 1) - 20 * lack) * phase).conj() @ rows).conj() / len(rows)
        return np.mean((g - 1) ** 2 + 10 * lack**2), np.append(chain(gradient), 0)

    def room(x):
        weights = point(x)[0]
        return np.where(bounded, x[-1], 1) - ((forms @ weights) @ weights.conj()).real

    def room_gradient(x):
        weights, *_, chain = point(x)
        return np.ascontiguousarray(np.column_stack([-chain(2 * forms @ weights), bounded]))

    random, found = np.random.default_rng(1), []
    for index in range(starts):
        noise = random.normal(size=2 * channels).view(complex)
        start = baseline * (1 if index == 0 else noise + index % 2 * 2)
        start = start / np.abs(rows @ start).mean()
        x = np.append(np.angle(start) if phase_only else [start.real, start.imag], 1.0)
        limits = {"type": "ineq", "fun": room, "jac": room_gradient}
        x = minimize(
            cost, x, jac=True, method="SLSQP", constraints=limits, options={"maxiter": 300, "ftol": 1e-9}
        ).x
        weights = point(x)[0]
        if ((forms @ weights) @ weights.conj()).real.max() < 1 + 1e-5:
            found.append(weights)
    return min(found, key=lambda weights: score(rows, weights, objective, vops))


def _best_of(cost, constraint, size, starts, random_scale):
    """SLSQP over complex vectors. Both functions return a value and its gradient by the conjugate."""

    def real(function, part):
        def call(x):
            value, gradient = function(np.ascontiguousarray(x).view(complex))
            return (value, np.ascontiguousarray(2 * gradient).view(float))[part]

        return call

    random, found = np.random.default_rng(1), []
    limits = {"type": "ineq", "fun": real(constraint, 0), "jac": real(constraint, 1)}
    for _ in range(starts):
        start = random_scale * random.normal(size=2 * size)
        options = {"maxiter": 300, "ftol": 1e-10}
        x = minimize(
            real(cost, 0), start, jac=real(cost, 1), method="SLSQP", constraints=limits, options=options
        ).x
        if constraint(x.view(complex))[0].min() > -1e-6:
            found.append(x.view(complex))
    return min(found, key=lambda weights: cost(weights)[0])


def least_error(rows, baseline, target, vops=None, starts=12):
    """Weights with the least RMS error against the target, at twice the baseline's power and its peak SAR."""
    rows, norm = rows * np.linalg.norm(baseline) / target, np.linalg.norm(baseline)
    forms = np.eye(len(baseline))[None] / 2
    if vops is not None:
        forms = np.concatenate([forms, vops * norm**2 / ((vops @ baseline) @ baseline.conj()).real.max()])

    def cost(weights):
        field = rows @ weights
        return np.mean((np.abs(field) - 1) ** 2), (field - np.exp(1j * np.angle(field))) @ rows.conj() / len(
            rows
        )

    def room(weights):
        return 1 - ((forms @ weights) @ weights.conj()).real, -forms @ weights

    return norm * _best_of(cost, room, len(baseline), starts, 0.2)


def most_in_the_weakest(rows, starts=20):
    """The most field in the weakest voxel that weights of unit norm give."""
    size = np.abs(rows).mean()
    rows = rows / size

    def room(weights):
        return np.abs(rows @ weights) ** 2 - 1, (rows @ weights)[:, None] * rows.conj()

    best = _best_of(lambda weights: (np.vdot(weights, weights).real, weights), room, rows.shape[1], starts, 1)
    return size * np.abs(rows @ best).min() / np.linalg.norm(best)
