"""A lesion's uptake, on the PET's own grid. These are measures to report and to beat, not features."""

import math
from dataclasses import dataclass, fields

import numpy as np

from lesionwise.imaging.geometry import Image, Mask
from lesionwise.support.arrays import Bools

_METABOLIC_SHARE = 0.41  # of SUVmax
_PEAK_RADIUS_MM = math.cbrt(3 * 1000 / (4 * math.pi))  # of a 1 ml ball


@dataclass(frozen=True)
class Uptake:
    suv_max: float
    suv_peak: float
    suv_mean: float
    mtv_ml: float
    tlg: float


UPTAKE_COLUMNS = tuple(field.name for field in fields(Uptake))


def measure_uptake(image: Image, mask: Mask) -> Uptake:
    values = image.part(mask.box)[mask.voxels].astype(float)
    totals = uptake_totals(image, mask, np.ones(len(values), bool))
    return Uptake(float(values.max()), global_peak(image, mask), float(values.mean()), **totals)


def uptake_totals(image: Image, mask: Mask, among: Bools) -> dict[str, float]:
    """Metabolic volume and glycolysis, over some of the lesion's voxels."""
    values = image.part(mask.box)[mask.voxels].astype(float)
    voxel_ml = float(image.grid.spacing.prod()) / 1000
    is_avid = (values > 0) & (values >= _METABOLIC_SHARE * values.max())
    return {"mtv_ml": voxel_ml * int(np.count_nonzero(is_avid[among])), "tlg": voxel_ml * float(values[among].sum())}


def global_peak(image: Image, mask: Mask) -> float:
    """IBSI's: the highest mean of a 1 ml ball centred on a voxel of the lesion. The ball may reach outside it."""
    from scipy.signal import fftconvolve  # slow to import, and only PET needs it

    spacing = image.grid.spacing[::-1]
    reach = (_PEAK_RADIUS_MM // spacing).astype(np.int64)
    offsets = np.moveaxis(np.indices(tuple(2 * reach + 1)), 0, -1) - reach
    ball = (np.linalg.norm(offsets * spacing, axis=-1) <= _PEAK_RADIUS_MM).astype(float)
    low = np.maximum(mask.start - reach, 0)
    around = image.part(tuple(map(slice, low, mask.stop + reach))).astype(float)
    sums = fftconvolve(around, ball, mode="same")
    counts = fftconvolve(np.ones(around.shape), ball, mode="same").round()  # fewer at the image's edge
    return float((sums / counts)[Mask(mask.voxels, mask.start - low).box][mask.voxels].max())
