"""Every feature of the jobs, once. `matrix.py` crosses these with the sizes and the doors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydicom import uid

from benchmarks import formats, subjects
from benchmarks.formats import as_acquired, compressed_dicom, unzipped
from benchmarks.jobs import FITS, PULSES, SHIMS, Bench, regions
from benchmarks.subjects import SIZES, acquired_b1, measured_head, stored_knee
from scanside.samples import PAPER_TSL_MS
from tests.measured import DATA
from tests.shim.cases import random_vops


@dataclass(frozen=True, eq=False)
class Case:
    bench: Bench
    name: str
    subject: Callable
    """From a size to a `Subject`."""
    arguments: dict
    """The call's parts and options. A part is `Files` or a function of the subject, as an option may be."""
    sizes: tuple[str, ...]
    is_measured: bool
    cost_at_most: float | None
    """A target for the Python door over its floor, on one knee or head."""
    headline: bool
    """Whether it is in the overview, and goes through the client and MRD at the largest size too."""

    @property
    def job(self):
        return self.bench.job

    @property
    def can_run(self):
        return DATA.is_dir() or not self.is_measured


def _case(
    bench, name, subject=None, *, sizes=SIZES, measured=False, at_most=None, headline=False, **arguments
):
    """An argument of None takes one of the plain call's away."""
    given = {key: value for key, value in (bench.plain | arguments).items() if value is not None}
    return Case(bench, name, subject or bench.subject, given, sizes, measured, at_most, headline)


def _fortran(subject):
    return np.asfortranarray(subject.values)


def _last_axis_first(subject):
    return np.ascontiguousarray(np.moveaxis(subject.values, -1, 0))


def _ramp(subject):
    return subject.regions * np.linspace(0.8, 1.2, len(subject.values), dtype=np.float32)[:, None, None]


def _box(subject):
    """30 mm a side, at the centre of the grid."""
    return [*(formats.AFFINE @ [*np.array(subject.values.shape[:3]) // 2, 1])[:3], 30, 30, 30]


def _vops(subject, count=100):
    return random_vops(0, count, subject.values.shape[-1])


def _centre_phases(subject):
    middle = subject.values[tuple(length // 2 for length in subject.regions.shape)]
    return np.exp(-1j * np.angle(middle))


def _b0_hz(subject):
    return 600 * (_ramp(subject) - 1)


fit = partial(_case, FITS)
fit_dicom = partial(fit, subject=stored_knee, images=formats.DICOM, tsl_ms=None)
shim = partial(_case, SHIMS)
pulse = partial(_case, PULSES)
spokes = partial(pulse, kind="spokes", pulse_ms=3)
AS_ACQUIRED = {"sizes": ("whole",), "measured": True}
# Writing ten knees in these would take minutes.
UP_TO_A_KNEE = {"sizes": ("slice", "whole")}
SPINE_COIL = AS_ACQUIRED | {
    "subject": acquired_b1("spine-coil"),
    "b1": as_acquired("b1/spine-coil/axial_TB1TFL.nii.gz", "b1/spine-coil/axial_TB1TFL.json"),
    "vops": as_acquired("b1/spine-coil/SarDataUser.mat"),
    "vop_type": "6",
}
ADJUSTMENT = AS_ACQUIRED | {
    "subject": acquired_b1("siemens-adj-phantom"),
    "b1": as_acquired("b1/siemens-adj-phantom/AdjDataUser.mat"),
    "baseline": as_acquired("b1/siemens-adj-phantom/SysDataUser.mat"),
    "mask": None,
}

T1RHO_CASES = [
    fit("mono", headline=True),
    fit("stretched", model="stretched"),
    fit("biexp", model="biexp"),
    fit("auto", model="auto"),
    fit("mono-offset", model="mono-offset"),
    fit("MAPSS", tsl_ms=(0.05, 0.6, 1.6, 0, 0, 36), t2_prep_ms=(0, 0, 0, 6, 16, 0), headline=True),
    fit("two frequencies", spin_lock_hz=(100, 500) * 3),
    fit("dl", method="dl"),
    fit("nls", method="nls"),
    fit("rnls", method="rnls", at_most=60, headline=True),
    fit(
        "stretched, rnls with no spatial penalty",
        model="stretched",
        method="rnls",
        prior_weight=2,
        spatial_weight=0,
    ),
    fit("biexp, ultrafast", model="biexp", preset="ultrafast"),
    fit("superfast, the paper's bounds", preset="superfast", bounds="paper"),
    fit("stretched, relaxed, bounds", model="stretched", preset="relaxed", bounds="beta=0.3:1"),
    fit("no floor removed", noise="gaussian"),
    fit("a given floor", noise_coils=1),
    fit("Rician", noise="rician", at_most=2.5),
    fit("stretched, Rician, known noise", model="stretched", noise="rician", noise_sigma=20, at_most=2.5),
    fit("uncertainty", uncertainty=True, at_most=1.3),
    fit("motion none, skip", motion="none", skip="first"),
    fit("motion rigid", motion="rigid"),
    fit("motion deformable", motion="deformable"),
    fit("labels on another scan", labels=regions, anatomy=lambda subject: subject.values[..., 1]),
    fit("a knee that moved", subjects.moved_knee, headline=True),
    fit("mask of the cartilage", mask=lambda subject: subject.regions == 3),
    fit("labels, csv out", labels=regions, valid_ms="0:100", format="csv"),
    fit(
        "layers, names",
        images=formats.NII,
        labels=regions,
        label_names="3=cartilage",
        layers=2,
        bone=2,
        at_most=3,
        headline=True,
    ),
    fit("png out", format="png", **UP_TO_A_KNEE),
    fit("complex", images=lambda subject: subject.values * np.complex64(0.6 + 0.8j), at_most=2.5),
    fit("int16", images=lambda subject: subject.values.astype(np.int16)),
    fit("Fortran order", images=_fortran),
    fit("times first", images=_last_axis_first, time_axis=0),
    fit("noise alone", subjects.noise_alone),
    fit("4 times", subjects.knee_4_times),
    fit("32 times", subjects.knee_32_times),
    fit("2 to 55 ms", subjects.knee_2_to_55_ms),
    fit("biexp, 2 to 55 ms", subjects.knee_2_to_55_ms, model="biexp"),
    fit("measured knee", subjects.measured_knee, measured=True, headline=True),
    fit("measured knee, stretched", subjects.measured_knee, measured=True, model="stretched"),
    fit(".npy in, times in a file, json out", images=formats.NPY, tsl_ms=formats.TIMES_FILE, format="json"),
    fit(".npz in, images out", images=formats.NPZ, variables="images=scan,mask=roi", with_images=True),
    fit("compressed .npz in", stored_knee, images=formats.COMPRESSED_NPZ),
    fit(".nii in, oblique mask", images=formats.NII, mask=formats.OBLIQUE_MASK),
    fit(".nii.gz in", stored_knee, images=formats.NII_GZ),
    fit(".nii per time in", images=formats.NII_PER_TIME, tsl_ms=None, tsl_tag="Locked", tsl_unit="s"),
    fit(".nii and sidecar in", images=formats.NII_WITH_SIDECAR, tsl_ms=None, tsl_tag="Locked", tsl_unit="us"),
    fit(".nii magnitude and phase in", images=formats.NII_MAGNITUDE_AND_PHASE),
    fit(".mat -v6 in, mat out", images=formats.MAT_V6, format="mat"),
    fit(".mat -v7 in", stored_knee, images=formats.MAT_V7),
    fit(".mat -v7.3 in", stored_knee, images=formats.MAT_V73),
    fit(
        "Slicer's labels, MetaImage mask",
        images=formats.NII,
        labels=formats.SLICER_LABELS,
        mask=formats.METAIMAGE_MASK,
    ),
    fit("PAR/REC in", stored_knee, images=formats.PARREC, tsl_ms=None),
    fit_dicom("DICOM SEG labels", labels=formats.DICOM_SEG, **UP_TO_A_KNEE),
    fit("nifti out", format="nifti", spin_lock_hz=500),
    fit("html report", format="html", at_most=10, headline=True),
    fit("html report, stretched, labels", model="stretched", labels=regions, format="html", at_most=10),
    fit_dicom("DICOM in and out", format="dicom", headline=True),
    fit_dicom("zipped DICOM in", images=formats.ZIPPED_DICOM, series="7"),
    fit_dicom("enhanced DICOM in", images=formats.ENHANCED_DICOM),
    fit_dicom(
        "DICOM series per time in",
        images=formats.DICOM_PER_TIME,
        tsl_ms=PAPER_TSL_MS,
        tsl_tag="SeriesDescription",
        tsl_unit="ms",
    ),
    fit_dicom("lossless JPEG DICOM in", images=compressed_dicom(uid.JPEGLosslessSV1, "-xs"), **UP_TO_A_KNEE),
    fit_dicom("JPEG-LS DICOM in", images=compressed_dicom(uid.JPEGLSLossless, "-xt"), **UP_TO_A_KNEE),
    fit_dicom("JPEG 2000 DICOM in", images=compressed_dicom(uid.JPEG2000Lossless, "-xv"), **UP_TO_A_KNEE),
    fit_dicom("RLE DICOM in", images=compressed_dicom(uid.RLELossless, "-xr"), **UP_TO_A_KNEE),
    fit_dicom(
        "measured knee's DICOM in",
        subject=subjects.acquired_knee,
        images=as_acquired("t1rho/knee/dicom.zip"),
        **AS_ACQUIRED,
    ),
    fit_dicom(
        "measured phantom's DICOM in, 32 times",
        subject=subjects.t2_phantom,
        images=as_acquired("t1rho/phantom-t2/philips_dicom.zip"),
        **AS_ACQUIRED,
    ),
    fit("measured prostate", subjects.prostate, **AS_ACQUIRED),
]

SHIM_CASES = [
    shim("volume", mode=None, headline=True),
    shim("slice", headline=True),
    shim("multiband 4", mode="multislice", multiband=4, sizes=SIZES[1:]),
    shim("slice groups", mode="multislice", slice_groups="0-15; 16-31", sizes=SIZES[1:]),
    shim("cnn", method="cnn"),
    shim("mls", method="mls"),
    shim("cov, no power limit", objective="cov", max_power_ratio="inf"),
    shim("efficiency", objective="efficiency"),
    shim("sar-efficiency", objective="sar-efficiency", vops=_vops, vop_axis="first", vop_convention="maps"),
    shim(
        "1,000 VOPs",
        vops=lambda subject: np.moveaxis(_vops(subject, 1000), 0, -1),
        vop_axis="last",
        vop_convention="scanner",
        max_sar_ratio=1.2,
    ),
    shim(
        "absolute limits",
        vops=_vops,
        global_q=lambda subject: _vops(subject).mean(0),
        target=20,
        max_power=4,
        max_amplitude=1,
        max_local_sar=50,
        max_global_sar=16,
    ),
    shim("worst-voxel", objective="worst-voxel"),
    shim(
        "a TR shared by the slices",
        target=20,
        pulse_ms=2,
        tr_ms=2000,
        pulses_per_tr=2,
        pulse_power_integral=0.4,
        max_channel_power_w=1,
    ),
    shim("a box, worst-voxel", b1=formats.NII, mask=None, box_mm=_box, objective="worst-voxel", mode=None),
    shim("phase only", phase_only=True),
    shim("channels off, baseline given", channels_off="3", baseline=_centre_phases),
    shim("voxel weights, target map", voxel_weights=_ramp, target_map=_ramp),
    shim("weights assessed", mode=None, weights=_centre_phases),
    shim("trade-off of power", tradeoff="power"),
    shim("trade-off of SAR, 4 points", vops=_vops, tradeoff="sar", tradeoff_points=4),
    shim("no mask", mask=None),
    shim("Fortran order", b1=_fortran),
    shim("complex128, channels first", b1=lambda s: _last_axis_first(s).astype(complex), channel_axis=0),
    shim("16 channels", subjects.head_16_channels),
    shim("32 channels", subjects.head_32_channels),
    shim("32 channels, volume", subjects.head_32_channels, mode=None),
    shim("head-7t", measured_head("head-7t"), measured=True),
    shim("head-7t, volume", measured_head("head-7t"), measured=True, mode=None),
    shim("head-9t4-16ch, 80 VOPs", measured_head("head-9t4-16ch"), measured=True, vops=lambda s: s.vops),
    shim(".npz in, npz out", b1=formats.NPZ, mask=None, variables="b1=scan,mask=roi", format="npz"),
    shim(".nii in, nifti out", b1=formats.NII, format="nifti"),
    shim(".mat -v6 in, mat out", b1=formats.MAT_V6, format="mat"),
    shim(
        "tfl_rfmap DICOM in and out",
        b1=formats.TFL_RFMAP,
        mask=None,
        series="2",
        format="dicom",
        headline=True,
    ),
    shim("text out, in volts", format="text", b1_unit="nt/v", flip_angle_deg=90, pulse_ms=1),
    shim("pulseq out", format="pulseq", b1_unit="ut/v", flip_angle_deg=30, pulse_ms=2, pulse_integral=0.5),
    shim("png out", format="png", **UP_TO_A_KNEE),
    shim("html report", format="html", at_most=10),
    shim(
        "head-7t's tfl_rfmap DICOM in",
        measured_head("head-7t"),
        b1=unzipped("b1/head-7t/tfl_rfmap_dicom.zip"),
        mask=None,
        **AS_ACQUIRED,
    ),
    *(
        shim(
            f"spine-coil from dcm2niix, {numbering} slices, SarDataUser",
            slice_numbering=numbering,
            **SPINE_COIL,
        )
        for numbering in ("default", "reversed")
    ),
    shim("AdjDataUser and SysDataUser in", **ADJUSTMENT),
    shim(
        "cardiac .mat in, 419 VOPs",
        acquired_b1("cardiac"),
        b1=as_acquired("b1/cardiac/b1_data.mat"),
        vops=as_acquired("b1/cardiac/VOPs.mat"),
        **AS_ACQUIRED,
    ),
]

PULSE_CASES = [
    pulse("kT-points", headline=True),
    pulse("kT-points with B0", b0_hz=_b0_hz),
    pulse("kT-points, B0 on another grid", b0_hz=formats.COARSE_B0),
    pulse("kT-points, 180°", flip_angle_deg=180, pulse_ms=4, b0_hz=_b0_hz),
    pulse("16 kT-points", points=16, pulse_ms=3, **UP_TO_A_KNEE),
    pulse("kT-points, 16 channels", subjects.head_16_channels),
    pulse("kT-points, weak gradients", max_gradient_mt_m=10, max_slew_t_m_s=50, max_power_ratio=2),
    spokes("spokes", headline=True),
    spokes("spokes with B0, 90°", flip_angle_deg=90, b0_hz=_b0_hz),
    spokes("3 sharp spokes", points=3, pulse_ms=6, slice_mm=4, time_bandwidth=4),
    pulse("phantom check", kind="phantom-check", pulse_ms=2),
    pulse("100 VOPs", vops=_vops, vop_axis="first", vop_convention="maps", max_sar_ratio=3),
    pulse(
        "absolute limits",
        vops=lambda subject: np.moveaxis(_vops(subject), 0, -1),
        vop_axis="last",
        vop_convention="scanner",
        global_q=lambda subject: _vops(subject).mean(0),
        max_power=2000,
        max_amplitude=20,
        max_local_sar=2e4,
        max_global_sar=8e3,
        max_sar_ratio="inf",
    ),
    spokes("a TR shared by the slices", tr_ms=2000, pulses_per_tr=2, max_channel_power_w=0.2),
    pulse(
        "a box, channels off, baseline given",
        box_mm=(0, 0, 0, 120, 120, 60),
        channels_off="3",
        baseline=_centre_phases,
    ),
    pulse("voxel weights, target map", voxel_weights=_ramp, target_map=_ramp),
    pulse("no mask, µT/V", mask=None, b1_unit="ut/v"),
    pulse("head-7t", measured_head("head-7t"), measured=True),
    spokes("head-7t, spokes", measured_head("head-7t"), measured=True),
    pulse(
        ".npz in, channels first, npz out",
        b1=formats.HEAD_NPZ_CHANNELS_FIRST,
        mask=None,
        variables="b1=scan,mask=roi",
        channel_axis=0,
        format="npz",
    ),
    pulse(
        "tfl_rfmap DICOM in, nifti out",
        b1=formats.TFL_RFMAP,
        mask=None,
        b1_unit=None,
        series="2",
        format="nifti",
    ),
    *(
        spokes(f"spokes, {format} out", format=format, gradient_axes="RAS")
        for format in ("ini", "pulseq", "mat")
    ),
    spokes("spokes, png out", format="png", **UP_TO_A_KNEE),
    spokes("spokes, html report", format="html"),
    *(
        pulse(
            f"spine-coil from dcm2niix, {numbering} slices, SarDataUser",
            b1_unit=None,
            slice_numbering=numbering,
            **SPINE_COIL,
        )
        for numbering in ("default", "reversed")
    ),
    pulse("AdjDataUser and SysDataUser in", b1_unit=None, map_axes="SAL", **ADJUSTMENT),
]

CASES = T1RHO_CASES + SHIM_CASES + PULSE_CASES
