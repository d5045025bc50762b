"""Made-up Siemens limit files, and a check of written weights against them that shares no code with ours."""

import io
from dataclasses import dataclass

import numpy as np

from tests.formats.scans import mat
from tests.shim.cases import random_vops

GAMMA_DEG_PER_S_UT = 360 * 42.577


@dataclass
class Scanner:
    """`matrices` and `limits` are by `ZZtype`."""

    matrices: dict
    limits: dict
    local: int
    volts: float
    default_shim: np.ndarray

    @classmethod
    def made_up(cls, default_shim, system="terra", seed=0, volts=175.0, local_sar=20.0, coil=24.0):
        channels = len(default_shim)
        each = 0.02 * np.eye(channels)[:, None] * np.eye(channels)[:, :, None]
        vops, decoy = (1e-3 * random_vops(seed + offset, 12, channels) for offset in (0, 1))
        whole = 1e-5 * random_vops(seed + 2, 9, channels).sum(axis=0)[None]
        if system == "terra":
            return cls(
                {8: each, 6: vops, 5: whole, 15: decoy}, {8: coil, 6: local_sar}, 6, volts, default_shim
            )
        matrices = {0: whole, 1: 1.1 * whole, 5: vops, 6: 50 * decoy, 9: each, 10: each.sum(axis=0)[None]}
        limits = {0: 3.2, 1: 3.2, 5: local_sar, 9: coil, 10: 5 * coil}
        return cls(matrices, limits, 5, volts, default_shim)

    def sar_file(self):
        return mat(
            ZZ=np.moveaxis(np.concatenate(list(self.matrices.values())), 0, -1),
            ZZtype=[kind for kind, some in self.matrices.items() for _ in some],
            VOPTypeLimitID=list(self.limits),
            VOPTypeLimit=list(self.limits.values()),
        )

    def system_file(self):
        return mat(txScaleFactor=self.default_shim[:, None], UCoilLimit=self.volts, umax=600.0, B1MaxLimit=0)

    def parts(self):
        return {"vops": self.sar_file(), "baseline": self.system_file()}


def loads(matrices, weights):
    """`(shims, matrices)`"""
    return np.einsum("si,nij,sj->sn", weights.conj(), matrices, weights).real


def text_of(result, format):
    return b"".join(result.encode(format).chunks).decode()


def written(result, format):
    """`(shims, channels)` drives from the digits of `json`, `text` or `pulseq`."""
    if format == "json":
        return result.weights
    text = text_of(result, format)
    pairs = np.loadtxt(io.StringIO(text), comments=["#", "extension"], ndmin=2)[:, 2 * (format == "pulseq") :]
    if format == "pulseq":
        return result.baseline.scale * pairs[:, ::2] * np.exp(1j * pairs[:, 1::2])
    return (
        float(text.split("# scale: ")[1].split()[0]) * pairs[:, ::2] * np.exp(1j * np.radians(pairs[:, 1::2]))
    )


def usage(weights, bands, baseline, scanner, options):
    """Each limit's usage by the pulses as played, under the worse reading of the matrices."""
    bands, tr_ms = np.array(bands)[:, None], options.get("tr_ms")
    squares, vops = np.abs(weights) ** 2, scanner.matrices[scanner.local]

    def mean(each):
        if tr_ms is None:
            return (bands * each).max()
        on_ms = options.get("pulses_per_tr", 1) * options["pulse_ms"] * options.get("pulse_power_integral", 1)
        return (bands * each).sum(axis=0).max() * on_ms / tr_ms

    def worse(matrices):
        return max(mean(loads(read, weights)) for read in (matrices, matrices.mT))

    used = {
        "max_power_ratio": squares.sum(axis=1).max() / np.sum(np.abs(baseline) ** 2),
        "max_sar_ratio": max(
            loads(q, weights).max() / loads(q, baseline[None]).max() for q in (vops, vops.mT)
        ),
        "max_amplitude": (bands * np.abs(weights)).max(),
        "max_power": mean(squares.sum(axis=1, keepdims=True)),
        "max_channel_power_w": mean(squares) / 50,
        "max_local_sar": worse(vops),
    }
    limits = {"max_power_ratio": 2, "max_sar_ratio": np.inf if tr_ms else 1} | options
    fractions = {name: value / float(limits.get(name, np.inf)) for name, value in used.items()}
    fractions["volts"] = used["max_amplitude"] / scanner.volts
    if tr_ms:
        fractions |= {kind: worse(scanner.matrices[kind]) / most for kind, most in scanner.limits.items()}
    return used, fractions
