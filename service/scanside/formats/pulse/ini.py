"""Writes pulses as Siemens' pTx `.ini`, in the layout that the open tool FastPtx gives it for VE12U."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from configparser import RawConfigParser
from typing import Any

import numpy as np

from scanside.formats.files.outgoing import Encoded
from scanside.formats.pulse.playout import Playout
from scanside.runtime.run import Run


class _Ini(RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr


def write_ini(pulses: Sequence[Playout], summary: Mapping[str, Any], run: Run) -> list[Encoded]:
    """Returns a file per pulse. Several are named after their slices."""
    warnings = (line for text in summary["warnings"] for line in textwrap.wrap(f"warning: {text}", 110))
    comments = "".join(f"# {line}\n" for line in warnings)
    files = []
    for pulse in pulses:
        run.check()
        text = io.StringIO()
        _sections(pulse, summary).write(text)
        name = "pulse.ini" if len(pulses) == 1 else f"pulse_slice{pulse.slices[0]:03}.ini"
        files.append(
            Encoded(
                "text/plain; charset=utf-8", name, [(comments + text.getvalue()).encode("ascii", "replace")]
            )
        )
    return files


def _sections(pulse: Playout, summary: Mapping[str, Any]) -> _Ini:
    volts, radians = np.abs(pulse.rf_volts), np.angle(pulse.rf_volts) % (2 * np.pi)
    ini = _Ini()
    ini["pTXPulse"] = {
        "NUsedChannels": str(volts.shape[1]),
        "DimGradient": "3",
        "DimRF": "2",
        "MaxAbsRF": f"{volts.max():.7g}",
        "InitialPhase": "0",
        "Asymmetry": "0.5",
        "NominalFlipAngle": f"{summary['options']['flip_angle_deg']:g}",
        "Samples": str(len(volts)),
        "Oversample": str(pulse.oversampling),
    }
    gradient = "{:.6f}\t{:.6f}\t{:.6f}".format
    ini["Gradient"] = {
        "GradientSamples": str(len(pulse.gradient_mt_m)),
        "MaxAbsGradient[0]": gradient(*np.abs(pulse.gradient_mt_m).max(axis=0)),
        "GradRasterTime": str(summary["pulses"][0]["raster_us"]),
        **{f"G[{index}]": gradient(*row) for index, row in enumerate(pulse.gradient_mt_m.tolist())},
    }
    # Spokes have half a million rows, so each is set directly, from flat lists.
    keys = [f"RF[{index}]" for index in range(len(volts))]
    for channel, (sizes, phases) in enumerate(zip(volts.T.tolist(), radians.T.tolist(), strict=True)):
        ini.add_section(section := f"pTXPulse_ch{channel}")
        for key, size, phase in zip(keys, sizes, phases, strict=True):
            ini.set(section, key, f"{size:.7g}\t{phase:.6f}")
    return ini
