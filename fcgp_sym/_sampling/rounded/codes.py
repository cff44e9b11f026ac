"""A draw of standard normal weights, rounded to a few bits each.

A weight z is kept as the integer ``round(z / spacing)``, with a spacing for each class of weights.
It comes back as ``integer * spacing / sqrt(1 + spacing^2 / 12)``, so that rounding leaves the
prior's variance as it was. A class whose spacing would be over two is not kept, and comes back as
a draw of the prior.
"""

import zlib

import numpy as np
from scipy import special

from .principal import Frame

_FINEST, _COARSEST = 2.0**-14, 2.0
_QUANTILES = special.ndtri((np.arange(256) + 0.5) / 256)
_QUANTILES = (_QUANTILES / _QUANTILES.std()).astype(np.float32)


def quick_normals(bits: np.random.BitGenerator, count: int) -> np.ndarray:
    """One of 256 quantiles for each random byte. NumPy keeps these bytes the same for ever."""
    raw = bits.random_raw(-(-count // 8)).astype("<u8", copy=False)
    return _QUANTILES.take(raw.view(np.uint8)[:count])


def encoded(z: np.ndarray, spacings: np.ndarray, frame: Frame) -> bytes:
    """The spacings, and then the integers' bytes: all the lowest first, and no more than needed.

    The integers go class by class, so that the compression adapts to each.
    """
    spacings = np.where(spacings > _COARSEST, 0, np.maximum(spacings, _FINEST)).astype("<f2")
    each = spacings.astype(np.float32).repeat(frame.sizes)
    whole = np.rint(frame.sorted(z)[each > 0] / each[each > 0]).astype(np.int64)
    folded = ((whole << 1) ^ (whole >> 63)).astype("<u8")  # 0, -1, 1, -2, ... as 0, 1, 2, 3, ...
    width = max((int(folded.max(initial=0)).bit_length() + 7) // 8, 1)
    planes = folded.view(np.uint8).reshape(-1, 8)[:, :width].T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # a search for longer repeats would find none
    return packer.compress(spacings.tobytes() + planes.tobytes()) + packer.flush()


def decoded(code: bytes, frame: Frame) -> np.ndarray:
    """The weights that a code stands for."""
    classes, size = len(frame.sizes), int(frame.sizes.sum())
    data = zlib.decompressobj().decompress(code, 2 * classes + 8 * size)
    spacings = np.frombuffer(data, "<f2", classes).astype(np.float32)
    each = (spacings / np.sqrt(1 + spacings**2 / 12)).repeat(frame.sizes)
    kept, z = each > 0, quick_normals(np.random.PCG64(zlib.crc32(code)), size)
    if count := np.count_nonzero(kept):
        planes = np.frombuffer(data, np.uint8, offset=2 * classes).reshape(-1, count)
        folded = planes[0].astype(np.int32 if len(planes) < 4 else np.int64)
        for place, plane in enumerate(planes[1:], start=1):
            folded += plane.astype(folded.dtype) << 8 * place
        z[kept] = ((folded >> 1) ^ -(folded & 1)).astype(np.float32) * each[kept]
    return frame.unsorted(z)
