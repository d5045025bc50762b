"""Simulated scans with the noise and the faults of real ones. Shares no arithmetic with scanside."""

import numpy as np
from scipy.spatial.transform import Rotation

TSL_MS = np.array([0.0, 10, 40, 80])


def disc(shape, radius=0.8):
    """True inside a cylinder along the third axis, whose radius is a share of half the first two."""
    x, y = np.ix_(*(np.linspace(-1, 1, length) for length in shape[:2]))
    return np.broadcast_to((np.hypot(x, y) < radius).reshape(*shape[:2], *[1] * (len(shape) - 2)), shape)


def decays(amplitude, t1rho_ms, tsl_ms=TSL_MS):
    return np.asarray(amplitude, float)[..., None] * np.exp(-tsl_ms / np.asarray(t1rho_ms, float)[..., None])


def threefold(shape, kind):
    """A noise level that runs from 1 to 3 over the grid."""
    x, y, z = np.ix_(*(np.linspace(-1, 1, length) for length in shape))
    rise = {
        "bump": np.exp(-(x**2 + y**2) / (2 * 0.35**2)),
        "ramp": (x + 1) / 2,
        "step": x > 0,
        "slices": (z + 1) / 2,
    }[kind]
    return np.broadcast_to(1 + 2 * rise, shape)


def unit_noise(rng, shape, zero_fill=1, axes=(0, 1)):
    """Real noise of SD 1. With `zero_fill`, only one part in that many of k-space holds any, per axis."""
    noise = rng.standard_normal(shape, np.float32)
    for axis in axes if zero_fill != 1 else ():
        kept = np.abs(np.fft.fftfreq(shape[axis])) < 0.5 / zero_fill
        spectrum = np.moveaxis(np.fft.fft(noise, axis=axis), axis, -1) * kept / np.sqrt(kept.mean())
        noise = np.moveaxis(np.fft.ifft(spectrum).real, -1, axis)
    return noise


def scanned(clean, sigma=1.0, coils=0, zero_fill=1, seed=0):
    """`clean` with noise of `sigma` per component: signed, or the root sum of squares over `coils`."""
    rng, sigma = np.random.default_rng(seed), np.asarray(sigma, float)[..., None]
    signed = clean + sigma * unit_noise(rng, clean.shape, zero_fill)
    if not coils:
        return signed.astype(np.float32)
    # A sum of squares does not depend on how the signal is shared out, so the first component has it all.
    if zero_fill == 1:
        others = rng.chisquare(2 * coils - 1, clean.shape)
    else:
        others = sum(unit_noise(rng, clean.shape, zero_fill) ** 2 for _ in range(2 * coils - 1))
    return np.sqrt(signed**2 + sigma**2 * others).astype(np.float32)


def rotary_echo(off_hz, b1, tsl_ms=TSL_MS, t1rho_ms=40.0, t2rho_ms=50.0, lock_hz=500.0, pulse_ms=0.25):
    """|Mz| after 90x, a lock along +y, a lock along −y and 90−x, by the Bloch equations.

    `off_hz` and `b1`, the transmit field over its nominal value, are flat arrays. Magnetisation decays with
    T1ρ along the effective field and with T2ρ across it. Gives `(voxels, times)`.
    """

    def field(x_hz, y_hz):
        return np.stack([b1 * x_hz, b1 * y_hz, off_hz], axis=1)

    def turned(moment, hz, ms):
        return Rotation.from_rotvec(-2e-3 * np.pi * hz * ms).apply(moment)

    def locked(moment, hz, ms):
        axis = hz / np.linalg.norm(hz, axis=1, keepdims=True)
        along = axis * np.sum(axis * moment, axis=1, keepdims=True)
        return along * np.exp(-ms / t1rho_ms) + turned(moment - along, hz, ms) * np.exp(-ms / t2rho_ms)

    signals, pulse_hz = [], 250 / pulse_ms
    for ms in tsl_ms:
        moment = turned(np.array([0.0, 0, 1]), field(pulse_hz, 0), pulse_ms)
        moment = locked(locked(moment, field(0, lock_hz), ms / 2), field(0, -lock_hz), ms / 2)
        signals.append(np.abs(turned(moment, field(-pulse_hz, 0), pulse_ms)[:, 2]))
    return np.transpose(signals)
