"""The public measured sets as plain arrays, read without scanside. For tests and benchmarks only."""

import os
from pathlib import Path

import nibabel
import numpy as np
from scipy.io import loadmat

DATA = Path(os.environ.get("MEASURED_DATA", Path(__file__).parents[2] / "shared" / "data"))


def b1_set(name):
    """`(b1, mask, vops)`, with `vops` as `(n, channels, channels)` or None."""
    folder = DATA / "b1" / name
    match name:
        case "head-7t" | "dead-channels":
            maps = np.load(folder / "maps.npz")
            return maps["b1"], maps.get("mask"), None
        case "head-7t-slice":
            maps = loadmat(folder / "maps.mat")
            return maps["b1"], maps["mask"] > 0, None
        case "head-9t4-16ch":
            maps = np.load(folder / "maps.npz")
            return maps["b1"], maps["mask"], np.moveaxis(loadmat(folder / "vops.mat")["VOPs"], -1, 0)
        case "cardiac":
            maps = loadmat(folder / "b1_data.mat")
            return maps["tx"], maps["M"] > 0, loadmat(folder / "VOPs.mat")["VOP"]
        case "siemens-adj-phantom":
            adj = loadmat(folder / "AdjDataUser.mat", simplify_cells=True)["Adj"]
            shape = (len(adj["values_m"]), len(adj["values_n"]))
            return adj["S"].reshape(*shape, -1, order="F"), adj["W"].reshape(shape, order="F") > 0, None
        case "spine-coil":
            sar = loadmat(folder / "SarDataUser.mat")
            vops = np.moveaxis(sar["ZZ"][..., sar["ZZtype"].ravel() == 6], -1, 0)
            return _nifti(folder / "axial_uncombined.nii.gz"), _nifti(folder / "axial_mask.nii.gz") > 0, vops
    raise KeyError(name)


def pulse_head(name):
    """`b1` in µT/V with its `mask`, `affine` and `b0_hz`; and the scanner's default shim, if it is known."""
    b1, mask, _ = b1_set(name)
    folder, mask = DATA / "b1" / name, (mask > 0) & b1.any(axis=3)
    if name == "head-9t4-16ch":
        return {"b1": 1e6 * b1, "mask": mask, **np.load(folder / "b0.npz")}, None
    # As its DICOM series has it.
    affine = np.array([[-8 / 3, 0, 0, 131.632], [0, -8 / 3, 0, 137.443], [0, 0, 5, -80.406], [0, 0, 0, 1]])
    arrays = {"b1": 1e-3 * b1, "mask": mask, "affine": affine, "b0_hz": np.zeros(mask.shape)}
    return arrays, np.load(folder / "scanner_default.npz")["weights"]


def knee():
    """`(images, tsl_ms)`; tissue is where the first image is over 300."""
    stack = np.load(DATA / "t1rho" / "knee" / "stack.npz")
    return stack["images"], stack["tsl_ms"]


def prostate():
    """`(images, echo_times_ms, reference_ms)`."""
    folder = DATA / "t1rho" / "prostate-t2"
    return _nifti(folder / "images.nii.gz"), 26.4 + 13.2 * np.arange(10), np.load(folder / "reference_ms.npy")


def _nifti(path):
    return np.asarray(nibabel.load(path).dataobj)
