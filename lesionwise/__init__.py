"""From DICOM scans with tumour outlines to a survival model that can be trusted."""

from importlib.metadata import version

__version__ = version("lesionwise")
