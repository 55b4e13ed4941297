"""Slices that are fetched or decoded only if something looks at them. Most of a scan is far from any lesion."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from lesionwise.errors import DamagedScan, Unusable
from lesionwise.imaging.dicom.headers import Header
from lesionwise.imaging.dicom.parsing import as_unusable, parse
from lesionwise.imaging.dicom.pixels import Slice, slice_like, slices_of
from lesionwise.imaging.files import Opener, OutOfReach
from lesionwise.imaging.geometry import Plane


@dataclass
class Deferred:
    """A slice whose header shows that its pixels are coded as those of the `model` are."""

    header: Header
    dataset: Dataset  # the model's
    model: Slice
    content: bytes | None  # None until it is fetched
    decoded: Slice | None = None

    @property
    def plane(self) -> Plane:
        return self.header.planes[0]

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.model.dtype

    def loaded(self) -> Slice:
        if not self.decoded:
            try:
                with as_unusable():
                    self.decoded, self.content = self._decode(), b""
            except Unusable as error:
                raise DamagedScan(str(error)) from error
        return self.decoded

    def _decode(self) -> Slice:
        content, raw = self.content, self.header.pixels
        assert content and raw
        if not raw.fits(content):
            raise OutOfReach("a file changed after it was listed")
        pixels = memoryview(content)[raw.offset :]
        alike = None if raw.is_compressed else slice_like(self.dataset, self.model, self.plane, pixels)
        return alike or slices_of(parse(content), [self.plane])[0]


def loaded(slices: Iterable[Slice | Deferred]) -> list[Slice]:
    """Those in object storage are fetched together."""
    slices = list(slices)
    if unread := [one for one in slices if isinstance(one, Deferred) and one.content is None]:
        with Opener() as opener:
            for one, content in zip(unread, opener.read_each([one.header.file for one in unread]), strict=True):
                one.content = content
    return [one.loaded() if isinstance(one, Deferred) else one for one in slices]
