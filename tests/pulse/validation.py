"""`python -m tests.pulse.validation` prints the pulses' table. It needs the public maps."""

import numpy as np

from tests.measured import b1_set, pulse_head
from tests.pulse.bloch import from_ini
from tests.pulse.cases import Head, nrmse

KT = {"flip_angle_deg": 8, "pulse_ms": 1}
ROWS = [
    ("head-7t", "5 kT-points, 8° in 1 ms", KT),
    ("head-7t", "5 kT-points, 180° in 4 ms", {"flip_angle_deg": 180, "pulse_ms": 4}),
    (
        "head-7t",
        "2 spokes, 8° in 3 ms, energy 2",
        KT | {"kind": "spokes", "pulse_ms": 3, "max_power_ratio": 2},
    ),
    ("head-9t4-16ch", "5 kT-points, 8° in 1 ms", KT),
    ("head-9t4-16ch", "The same, under its VOPs", KT | {"vops": True}),
]


def turned(subject):
    """Mirrored in x and z, with x and y exchanged: the same head on another grid."""
    x, _, z = subject.mask.shape
    flip = np.diag([-1, 1, -1, 1.0])
    flip[:3, 3] = x - 1, 0, z - 1
    b1, mask, b0_hz = (
        each[::-1, :, ::-1].swapaxes(0, 1) for each in (subject.b1, subject.mask, subject.b0_hz)
    )
    return Head(b1, mask, (subject.affine @ flip)[:, [1, 0, 2, 3]], b0_hz)


def main():
    print("| Set | Pulse | Baseline | Static shim | Pulse | From its `.ini` | On a turned grid |")
    print("|---" * 7 + "|")
    for name, what, options in ROWS:
        arrays, baseline = pulse_head(name)
        subject, vops = Head(**arrays), b1_set(name)[2] if "vops" in options else None
        result, other = (
            each.design(**options | {"vops": vops}, baseline=baseline, max_slew_t_m_s=200)
            for each in (subject, turned(subject))
        )
        figures = [
            [pulse.baseline.nrmse for pulse in result.pulses],
            [pulse.static_nrmse for pulse in result.pulses],
            [pulse.metrics.nrmse for pulse in result.pulses],
            [nrmse([each], options["flip_angle_deg"]) for each in subject.flips(result, from_ini(result))],
            [pulse.metrics.nrmse for pulse in other.pulses],
        ]
        print(f"| {name} | {what} |", *(f"{np.mean(each):.4f} |" for each in figures), flush=True)


if __name__ == "__main__":
    main()
