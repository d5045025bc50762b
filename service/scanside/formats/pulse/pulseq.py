"""Writes pulses as a Pulseq sequence, by PyPulseq: a block for each pulse.

A block's one RF event holds the channels in turn, each with the same times (Roos et al., Magn Reson Med 2025,
doi:10.1002/mrm.30601). It is in Hz: the field that the default shim gives at a norm of so many volts.
"""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pypulseq

from scanside.formats.files.outgoing import Encoded
from scanside.formats.pulse.playout import Playout
from scanside.ptx.units import GAMMA_RAD_PER_S_T
from scanside.pulse.timing import RASTER_S
from scanside.runtime.run import Run

# Samples of the gradient's raster, for the amplifier to unblank before the RF and to ring down after it.
_DEAD_SAMPLES = 10


def write_pulseq(pulses: Sequence[Playout], summary: Mapping[str, Any], run: Run) -> Encoded:
    """Returns the file. The pulses are within the gradients' limits already, so PyPulseq is given none."""
    # Whatever is left out would come from a default that the caller's other code can change.
    system = pypulseq.Opts(
        max_grad=1e15,
        max_slew=1e20,
        grad_raster_time=RASTER_S,
        block_duration_raster=RASTER_S,
        rf_raster_time=1e-6,
        adc_raster_time=1e-7,
        rf_dead_time=0,
        rf_ringdown_time=0,
    )
    sequence = pypulseq.Sequence(system)
    use = "excitation" if summary["options"]["flip_angle_deg"] <= 120 else "inversion"
    for pulse in pulses:
        run.check()
        samples, channels = pulse.rf_volts.shape
        dwell = RASTER_S / pulse.oversampling
        rf = pypulseq.make_arbitrary_rf(
            summary["hz_per_volt"] * pulse.rf_volts.T.ravel(),
            flip_angle=0,
            no_signal_scaling=True,
            delay=_DEAD_SAMPLES * RASTER_S,
            dwell=dwell,
            center=samples * dwell / 2,
            use=use,
            system=system,
        )
        rf.t, rf.shape_dur = np.tile((np.arange(samples) + 0.5) * dwell, channels), samples * dwell
        hz_per_m = (
            np.pad(pulse.gradient_mt_m.T, ((0, 0), (_DEAD_SAMPLES, _DEAD_SAMPLES)))
            * 1e-3
            * GAMMA_RAD_PER_S_T
            / (2 * np.pi)
        )
        gradients = [
            pypulseq.make_arbitrary_grad(axis, waveform, first=0, last=0, system=system)
            for axis, waveform in zip("xyz", hz_per_m, strict=True)
            if waveform.any()
        ]
        label = pypulseq.make_label("SLC", "SET", pulse.slices[0] if len(pulses) > 1 else 0)
        sequence.add_block(rf, *gradients, label, pypulseq.make_delay(hz_per_m.shape[1] * RASTER_S))
    sequence.set_definition("Name", f"scanside-{summary['options']['kind']}")
    sequence.set_definition("HzPerVolt", summary["hz_per_volt"])
    # Comments would outdate the signature, so the warnings are definitions.
    lines = (line for warning in summary["warnings"] for line in textwrap.wrap(warning, 200))
    for number, line in enumerate(lines, 1):
        sequence.set_definition(f"Warning{number:02}", line.encode("ascii", "replace").decode())
    with TemporaryDirectory() as folder:  # PyPulseq writes only to a path.
        path = Path(folder) / "pulse.seq"
        sequence.write(str(path), check_timing=False)
        return Encoded("text/plain; charset=utf-8", path.name, [path.read_bytes()])
