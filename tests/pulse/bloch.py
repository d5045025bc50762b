"""A Bloch simulation by spinors, sample by sample, and readers of the files. It shares no code with ours."""

import configparser
import zipfile
from io import BytesIO
from typing import NamedTuple

import numpy as np
import pypulseqpp

GAMMA = 2 * np.pi * 42.577478e6


class Samples(NamedTuple):
    """Held for `dwell_s` each. The gradients are along RAS, and vanish at `centre_mm`."""

    volts: np.ndarray
    gradient_mt_m: np.ndarray
    dwell_s: float
    centre_mm: tuple = (0, 0, 0)


def magnetisation(samples, tesla_per_volt, positions_mm, b0_hz=0.0):
    """`(Mxy, Mz)` under dM/dt = γ M × B, from equilibrium."""
    alpha, beta = np.ones(len(positions_mm), complex), np.zeros(len(positions_mm), complex)
    offsets_m = 1e-3 * (positions_mm - samples.centre_mm)
    for volts, gradient in zip(samples.volts, samples.gradient_mt_m, strict=True):
        across = -GAMMA * samples.dwell_s * (tesla_per_volt @ volts)
        along = -samples.dwell_s * (GAMMA * offsets_m @ (1e-3 * gradient) + 2 * np.pi * b0_hz)
        turn = np.hypot(np.abs(across), along)
        sinc = np.sinc(turn / (2 * np.pi)) / 2
        a, b = np.cos(turn / 2) - 1j * along * sinc, -1j * across * sinc
        alpha, beta = a * alpha - b.conj() * beta, b * alpha + a.conj() * beta
    return 2 * alpha.conj() * beta, np.abs(alpha) ** 2 - np.abs(beta) ** 2


def flip_deg(*arguments):
    across, along = magnetisation(*arguments)
    return np.degrees(np.arctan2(np.abs(across), along))


def positions_of(mask, affine):
    return np.argwhere(np.atleast_3d(mask)) @ affine[:3, :3].T + affine[:3, 3]


def content(result, format):
    return b"".join(result.encode(format).chunks)


def from_reply(result):
    return [
        Samples(each.rf_volts, each.gradient_mt_m, 1e-6 * each.raster_us, each.centre_mm)
        for each in result.pulses
    ]


def from_ini(result):
    texts = [content(result, "ini")]
    if len(result.pulses) > 1:
        with zipfile.ZipFile(BytesIO(texts[0])) as archive:
            texts = [archive.read(name) for name in sorted(archive.namelist())]
    return [read_ini(text) for text in texts]


def read_ini(text):
    ini = configparser.ConfigParser()
    ini.read_string(text.decode("ascii"))

    def rows(section, key, count):
        return np.array([ini[section][f"{key}[{index}]"].split("\t") for index in range(int(count))], float)

    header, gradient = ini["pTXPulse"], rows("Gradient", "G", ini["Gradient"]["GradientSamples"])
    rf = np.array(
        [rows(f"pTXPulse_ch{at}", "RF", header["Samples"]) for at in range(int(header["NUsedChannels"]))]
    )
    factor = int(header["Oversample"])
    assert not gradient[-1].any() and float(header["MaxAbsRF"]) == rf[..., 0].max()
    dwell_s = 1e-6 * int(ini["Gradient"]["GradRasterTime"]) / factor
    return Samples((rf[..., 0] * np.exp(1j * rf[..., 1])).T, gradient.repeat(factor, axis=0), dwell_s)


def from_pulseq(result, folder):
    (folder / "pulse.seq").write_bytes(content(result, "pulseq"))
    sequence = pypulseqpp.Sequence()
    sequence.read(str(folder / "pulse.seq"), verify=True)
    assert max(map(len, (folder / "pulse.seq").read_bytes().splitlines())) < 255
    pulses = []
    for index in range(len(result.pulses)):
        block = sequence.get_block(index + 1)
        hz = pypulseqpp.split_ptx_pulse(block.rf).T
        dwell_s = 2 * block.rf.t[0]
        at = ((block.rf.delay + np.asarray(block.rf.t)[: len(hz)]) // 1e-5).astype(int)
        hz_per_m = [
            np.zeros(len(hz)) if each is None else np.asarray(each.waveform)[at]
            for each in (block.gx, block.gy, block.gz)
        ]
        volts = hz / float(np.ravel(sequence.get_definition("HzPerVolt"))[0])
        pulses.append(Samples(volts, np.transpose(hz_per_m) * 2e3 * np.pi / GAMMA, dwell_s))
    return pulses
