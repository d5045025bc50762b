"""The DICOM node: series come in by C-STORE, and results go back the same way."""
