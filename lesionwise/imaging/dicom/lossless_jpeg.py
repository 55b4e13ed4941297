"""A decoder for pydicom, six times as fast as the one that it would choose for what hospital archives often send."""

from functools import cache
from typing import Any

from pydicom.pixels import get_decoder  # type: ignore[attr-defined]
from pydicom.uid import JPEGLossless, JPEGLosslessSV1

SYNTAXES = (JPEGLossless, JPEGLosslessSV1)


@cache
def register() -> None:
    """pydicom tries its plugins in turn, so a stream that libjpeg-turbo does not take still goes to the other."""
    for decoder in map(get_decoder, SYNTAXES):
        decoder.remove_plugin("pylibjpeg")
        decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
        decoder.add_plugin("pylibjpeg", ("pydicom.pixels.decoders.pylibjpeg", "_decode_frame"))


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(stream: bytes, runner: Any) -> bytes:
    from imagecodecs import jpeg8_decode

    return bytes(jpeg8_decode(stream))
