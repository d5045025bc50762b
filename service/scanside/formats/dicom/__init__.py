"""DICOM: headers to frames, frames to series, series to a stack, and maps back to a series."""
