"""Slices that are fetched or decoded only if something looks at them. Most of a scan is far from any lesion."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lesionwise.errors import DamagedScan, Unusable
from lesionwise.imaging.dicom.headers import Header
from lesionwise.imaging.dicom.parsing import as_unusable, parse
from lesionwise.imaging.dicom.pixels import Slice, slices_of
from lesionwise.imaging.files import Opener, OutOfReach
from lesionwise.imaging.geometry import Plane


@dataclass
class Deferred:
    """A slice whose header shows that its pixels are coded as those of the `model` are."""

    header: Header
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
            assert self.content and self.header.pixels
            if not self.header.pixels.fits(self.content):
                raise OutOfReach("a file changed after it was listed")
            try:
                with as_unusable():
                    (self.decoded,) = slices_of(parse(self.content), [self.plane]).values()
            except Unusable as error:
                raise DamagedScan(str(error)) from error
            self.content = b""
        return self.decoded


def loaded(slices: Iterable[Slice | Deferred]) -> list[Slice]:
    """Any that must be fetched are fetched together."""
    slices = list(slices)
    if remote := [one for one in slices if isinstance(one, Deferred) and one.content is None]:
        with Opener() as opener:
            for one, content in zip(remote, opener.read_each([one.header.file for one in remote]), strict=True):
                one.content = content
    return [one.loaded() if isinstance(one, Deferred) else one for one in slices]
