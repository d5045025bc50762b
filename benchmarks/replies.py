"""What two doors' replies to one request must share: all but timings, and what the input was called."""

import gzip
import io
import json
import re
import zipfile
from zlib import crc32

import nibabel
import numpy as np
import pydicom
from scipy.io import loadmat


def essence(format, content):
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        assert archive.testzip() is None
        entries = archive.infolist()
        return {
            entry.filename: entry.CRC for entry in entries if not re.search("summary|json", entry.filename)
        }
    match format:
        case "json":
            return json.loads(content) | {"timing_ms": None, "input": None, "request_id": None}
        case "html":
            return re.findall(rb"data:image/[^\"]+", content)
        case "mat":
            arrays = loadmat(io.BytesIO(content)).items()
            return {name: checksum(array) for name, array in arrays if not re.match("__|summary", name)}
        case "nifti":
            return checksum(nibabel.Nifti1Image.from_bytes(gzip.decompress(content)).dataobj)
    return content


def checksum(array):
    return crc32(np.ascontiguousarray(array))


def pixels(files):
    """Of DICOM files, in any order. The node adds a series for the warnings."""
    images = (pydicom.dcmread(io.BytesIO(file)) for file in files)
    return sorted(crc32(image.PixelData) for image in images if "warnings" not in image.SeriesDescription)
