"""Compiled feature kernels that give PyRadiomics' values, written from the published definitions."""

from lesionwise.features.kernels.engine import extract

__all__ = ["extract"]
