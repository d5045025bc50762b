"""Labels and images as other programs write them: SimpleITK, highdicom, and Philips' export tool."""

import tempfile
from pathlib import Path

import numpy as np

from scanside.formats.files.incoming import Upload
from tests.formats import scans


def by_itk(values, affine, name, compress=True, **metadata):
    """The file or pair of files. A fourth axis of `values` holds layers."""
    import SimpleITK

    image = SimpleITK.GetImageFromArray(values.swapaxes(0, 2), isVector=values.ndim == 4)
    lps = scans.LPS_TO_RAS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    for key, value in metadata.items():
        image.SetMetaData(key, str(value))
    with tempfile.TemporaryDirectory() as folder:
        SimpleITK.WriteImage(image, Path(folder, name), compress)
        return [Upload(path.name, path.read_bytes()) for path in sorted(Path(folder).iterdir())]


def slicer_segments(*segments):
    """The header's fields for segments that are each a name, a layer and a value."""
    return {
        f"Segment{number}_{key}": value
        for number, segment in enumerate(segments)
        for key, value in zip(("ID", "Name", "Layer", "LabelValue"), (number, *segment), strict=True)
    }


def by_highdicom(labels, affine, kind="BINARY", **options):
    """A DICOM SEG of `(x, y, z)` labels from 1 up, or of `(x, y, z, segments)` masks."""
    import highdicom
    from pydicom.sr.coding import Code

    tags = {
        "PatientBirthDate": "",
        "PatientSex": "",
        "AccessionNumber": "",
        "SpecificCharacterSet": "ISO_IR 192",
    }
    blank = np.zeros(labels.shape[:2], np.uint16)
    sources = [scans.image(blank, affine, z, **tags) for z in range(labels.shape[2])]
    tissue = Code("85756007", "SCT", "Tissue")
    segments = [
        highdicom.seg.SegmentDescription(n + 1, f"Knorpel {n + 1}", tissue, tissue, "MANUAL")
        for n in range(labels.shape[3] if labels.ndim == 4 else labels.max())
    ]
    uids = [highdicom.UID(), 99, highdicom.UID(), 1]
    dataset = highdicom.seg.Segmentation(
        sources, labels.swapaxes(0, 2), kind, segments, *uids, *"abcd", **options
    )
    return scans.uploads([dataset])


def parrec(images, tsl_ms, name="scan", orientation=1, angles=(0, 0, 0), types=None, gains=None):
    """A V4.2 pair with 1.5 × 1.5 × 4 mm voxels, centred on AP 5, FH -7 and RL 11 mm, echoes fastest."""
    columns, rows, slices, count = images.shape
    angulation = " ".join(map(str, angles))
    general = {
        "Patient name": scans.PATIENT,
        "Protocol name": "T1rho",
        "Examination date/time": "2000.01.01 / 12:00:00",
        "Acquisition nr": 7,
        "Reconstruction nr": 1,
        "Max. number of echoes": len(set(tsl_ms) - {0}),
        "Max. number of slices/locations": slices,
        "Patient position": "Head First Supine",
        "Technique": "SE",
        "Dynamic scan      <0=no 1=yes> ?": 0,
        "Scan mode": "MS",
        "Repetition time [ms]": 1000,
        "Angulation midslice(ap,fh,rl)[degr]": angulation,
        "Off Centre midslice(ap,fh,rl) [mm]": "5 -7 11",
    }
    lines = ["# === DATA DESCRIPTION FILE ===", "# CLINICAL TRYOUT  Research image export tool     V4.2", "#"]
    lines += [*(f".    {key:35}:   {value}" for key, value in general.items()), "#"]
    planes = []
    for index, (z, n) in enumerate(np.ndindex(slices, count)):
        echo, gain = tsl_ms.index(tsl_ms[n]) + 1 if tsl_ms[n] else 1, gains[n] if gains else 1
        lines.append(
            f"{z + 1} {echo} 1 1 {types[n] if types else 0} 1 {index} 16 100 {columns} {rows} "
            f"0 1.7 {gain} 9 9 {angulation} 0 0 0 3 1 0 {orientation} 0 2 1.5 1.5 {tsl_ms[n]} "
            "0 0 0 1 90 0 0 0 1 0 1 1 8 0 0 0 0 1"
        )
        planes.append((images[:, :, z, n].T * gain).astype("<u2").tobytes())
    text = "\r\n".join([*lines, "# === END OF DATA DESCRIPTION FILE ===", ""])
    return [Upload(f"{name}.PAR", text.encode()), Upload(f"{name}.REC", b"".join(planes))]
