"""Knowing a lesion again under another ID, from digests that say neither whose it is nor what its values are."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lesionwise.cohort.lesions import CHANGE, MASK_VOLUME, LesionTable, beyond_volume
from lesionwise.features.names import is_shape
from lesionwise.support.hashing import digest

_GROUP = 5  # features in one digest. There are two, since rounding a table again can turn a last digit
_FEWEST = 3  # values that are not round numbers; fewer can be equal by chance
_CONSIDERED = 120
_SAMPLED = 200  # lesions, to choose the features by
_SPECK = 0.1  # of a patient's largest lesion. A few voxels can be alike in anyone


@dataclass(frozen=True)
class Fingerprints:
    """Of some lesions."""

    features: list[str]
    digests: list[str]

    @classmethod
    def of(cls, lesions: LesionTable, preferred: Sequence[str] = ()) -> "Fingerprints":
        features = telling_features(lesions, preferred) or telling_features(lesions, lesions.features)
        return cls(features, sorted({mark for _, mark in fingerprints(lesions, features)}))

    def recognised_in(self, lesions: LesionTable) -> list[str]:
        """The patients with a lesion or a scan that is among these."""
        known = set(self.digests)
        return sorted({patient for patient, mark in fingerprints(lesions, self.features) if mark in known})


def telling_features(lesions: LesionTable, offered: Sequence[str]) -> list[str]:
    """Those with the most different values that would outlast an export to two decimals.

    Shape only makes up the number, since outlines can be alike.
    """
    offered = [name for name in offered if not (lesions.landmark and name.startswith(CHANGE))]
    others = [name for name in beyond_volume(offered) if not is_shape(name)]
    if len(others) < _GROUP:
        others = list(offered)
    if len(others) < _FEWEST:
        return []
    sample = lesions.rows.nlargest(_SAMPLED, MASK_VOLUME)[sorted(others)[:: len(others) // _CONSIDERED + 1]]
    digits = sample.map(_rounded)
    variety = digits.nunique() + digits.where(sample.abs() >= 10).nunique()
    return list(variety.sort_values(ascending=False, kind="stable").index[: 2 * _GROUP])


def fingerprints(lesions: LesionTable, features: list[str]) -> Iterator[tuple[str, str]]:
    """Each digest, after its patient's ID."""
    for patient, scan in zip(lesions.rows["patient_id"], lesions.text("image_series_uid"), strict=True):
        if scan:
            yield patient, digest(scan)[:12]
    volumes = lesions.rows[MASK_VOLUME]
    rows = lesions.rows[volumes >= _SPECK * volumes.groupby(lesions.rows["patient_id"]).transform("max")]
    for names in [features[0::2], features[1::2]] if len(features) == 2 * _GROUP else [features]:
        for patient, values in zip(
            rows["patient_id"], rows.reindex(columns=names).to_numpy(float).tolist(), strict=True
        ):
            precise = {value for value in values if math.isfinite(value) and value != float(f"{value:.2e}")}
            if len(precise) >= _FEWEST:
                yield patient, digest(list(map(_rounded, values)))[:12]


def _rounded(value: float) -> str:
    return f"{value:.3e}"
