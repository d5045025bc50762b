"""The jobs that every door offers."""

from scanside.jobs.job import Job
from scanside.jobs.options import ShimRequest, T1rhoRequest

SHIM = Job(
    name="shim",
    options=ShimRequest,
    parts={
        "b1": "Complex B1+ maps, (x, y, z, channels): NumPy, NIfTI, MATLAB, or a Siemens export.",
        "mask": "The region to shim. By default the body, found automatically.",
        "vops": "Virtual observation points for the local SAR limit, or a Siemens SarDataUser.",
        "baseline": "The scanner's default weights: a complex vector, a text line, or a Siemens SysDataUser.",
        "global_q": "The global SAR matrix.",
        "voxel_weights": "How much each voxel counts; 0 leaves it out.",
        "target_map": "The pattern of field wanted; only its shape counts.",
        "weights": "Weights to assess instead of designing.",
    },
    suffixes={
        ".json": ("json",),
        ".txt": ("text",),
        ".seq": ("pulseq",),
        ".nii": ("nifti",),
        ".nii.gz": ("nifti",),
        ".npz": ("npz",),
        ".mat": ("mat",),
        ".html": ("html",),
        ".zip": ("dicom",),
    },
    urgent=True,
)

T1RHO = Job(
    name="t1rho",
    options=T1rhoRequest,
    parts={
        "images": "One stack (x, y, z, times) or one file per time: DICOM, NIfTI, NumPy, MATLAB, or a zip.",
        "mask": "The voxels to fit. By default every voxel with signal.",
        "labels": "Regions to summarise, numbered from 1.",
        "tsl_ms": "A file that lists the spin-lock times in ms.",
    },
    suffixes={
        ".npz": ("npz",),
        ".nii": ("nifti",),
        ".nii.gz": ("nifti",),
        ".zip": ("nifti", "dicom"),
        "": ("nifti", "dicom"),
        ".mat": ("mat",),
        ".json": ("json",),
        ".csv": ("csv",),
        ".html": ("html",),
    },
    urgent=False,
)

JOBS = {job.name: job for job in (SHIM, T1RHO)}
