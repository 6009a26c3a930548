"""A pydicom decoder plug-in for JPEG, JPEG-LS and JPEG 2000, through imagecodecs.

Left alone, pydicom takes whichever plug-in is installed, and they decode lossy images differently. Of its own, only
one under the GPL reads 12-bit JPEG.
"""

import struct
from typing import Any

import imagecodecs
from numpy.typing import NDArray
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_START_OF_SCAN, _END_OF_IMAGE, _START_OF_JPEG_2000 = b"\xff\xda", b"\xff\xd9", b"\xff\x4f\xff\x51"
_NAME = "unfed"

PLUGINS: dict[str, str] = {
    **dict.fromkeys(uid.UncompressedTransferSyntaxes, ""),
    uid.RLELossless: "pydicom",
    **dict.fromkeys((*_JPEG, *_JPEG_LS, *_JPEG_2000), _NAME),
}
"""Each transfer syntax that is read, with the plug-in that decodes it."""


def is_available(syntax: str) -> bool:
    """pydicom asks this of a plug-in's module."""
    return PLUGINS.get(syntax) == _NAME


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    shape = (runner.rows, runner.columns, runner.samples_per_pixel)
    # A frame states its own size. A buffer of the header's size keeps it from taking more memory than that.
    buffer: Any = bytearray(int(runner.frame_length(unit="pixels")) * runner.pixel_dtype.itemsize)
    pixels: NDArray[Any]
    if runner.transfer_syntax in _JPEG_2000:
        if _jpeg_2000_shape(frame) != shape:  # this decoder looks at the buffer only when it is done
            raise ValueError("the frame's size is not the header's")
        pixels = imagecodecs.jpeg2k_decode(frame, out=buffer)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif frame.rfind(_END_OF_IMAGE) < frame.rfind(_START_OF_SCAN):
        # The JPEG decoder would fill the rest with grey, and that of JPEG-LS takes seconds to give up.
        raise ValueError("the frame is cut short")
    elif runner.transfer_syntax in _JPEG_LS:
        pixels = imagecodecs.jpegls_decode(frame, out=buffer)
    else:
        # The same space in and out leaves the colours as they are stored, for pydicom to convert.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space, out=buffer)
    if pixels.shape[:2] != shape[:2]:
        raise ValueError("the frame's size is not the header's")
    runner.set_option("planar_configuration", 0)
    return pixels.astype(runner.pixel_dtype, copy=False).tobytes()


def _jpeg_2000_shape(frame: bytes) -> tuple[int, int, int]:
    """From the SIZ segment, which opens the codestream."""
    right, bottom, left, top, samples = struct.unpack_from(
        ">8x4I16xH", frame, frame.index(_START_OF_JPEG_2000)
    )
    return bottom - top, right - left, samples


for _syntax in filter(is_available, PLUGINS):
    get_decoder(_syntax).add_plugin(_NAME, (__name__, decode_frame.__name__))
