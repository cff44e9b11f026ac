"""A draw of standard normal weights, rounded to a few bits each.

A weight z is kept as the integer ``round(z / spacing)``. It comes back as that integer times
``spacing / sqrt(1 + spacing^2 / 12)``, so that rounding leaves the prior's variance as it was. A
weight whose spacing would be over two is not kept, and comes back as a draw of the prior.

The spacing is ``2^(level / 4)``. A weight's level is the sum of one for its direction and one for
its unit, and is lower where the loss is steeper: then all weights add as much to the loss.
"""

import zlib
from collections.abc import Sequence

import numpy as np
from scipy import special

from .principal import View, split

_FINEST, _COARSEST = -56, 4  # levels
_TINY = 1e-30
_FEW = 64  # kept weights; each has over a bit, so that more of them make a code unique
_QUANTILES = special.ndtri((np.arange(256) + 0.5) / 256)
_QUANTILES = (_QUANTILES / _QUANTILES.std()).astype(np.float32)


def quick_normals(bits: np.random.BitGenerator, count: int) -> np.ndarray:
    """One of 256 quantiles for each random byte. NumPy keeps these bytes the same for ever."""
    raw = bits.random_raw(-(-count // 8)).astype("<u8", copy=False)
    return _QUANTILES.take(raw.view(np.uint8)[:count])


def levels_for(gradient: np.ndarray, coarseness: float, cuts: Sequence[View]) -> np.ndarray:
    """For each tensor, those of its directions and of its units: spacings near ``coarseness``
    over the size of the gradient."""
    factors = []
    for squares in split(gradient**2 + _TINY, cuts):
        units = np.mean(squares / squares.mean(axis=(0, 2), keepdims=True), axis=1, keepdims=True)
        factors += [np.mean(squares / units, axis=(0, 2)) / coarseness**2, units.ravel()]
    return np.rint(-2 * np.log2(np.concatenate(factors)).clip(-30, 30)).astype(np.int8)


def _kept(levels: np.ndarray, cuts: Sequence[View]) -> tuple[np.ndarray, np.ndarray]:
    """The places of the weights that are kept, and their spacings. The finest come first, so that
    the compression can adapt to each level."""
    parts = split(levels, [view for b, d, a in cuts for view in ((1, d, 1), (b, 1, a))])
    pairs = zip(parts[::2], parts[1::2], strict=True)
    each = np.concatenate([(directions + units).ravel() for directions, units in pairs])
    places = np.argsort(each, kind="stable")[: np.count_nonzero(each <= _COARSEST)]
    return places, np.exp2(np.maximum(each[places], _FINEST) * np.float32(0.25))


def encoded(z: np.ndarray, levels: np.ndarray, cuts: Sequence[View]) -> bytes:
    """The levels, and then the integers' bytes: all the lowest first, and no more than needed.

    The code also seeds the weights that are not kept. Two draws that keep few could have the same
    code, and so be one network. Four bytes after the stream tell those apart.
    """
    places, spacings = _kept(levels, cuts)
    whole = np.rint(z[places] / spacings).astype(np.int64)
    folded = ((whole << 1) ^ (whole >> 63)).astype("<u8")  # 0, -1, 1, -2, ... as 0, 1, 2, 3, ...
    width = max((int(folded.max(initial=0)).bit_length() + 7) // 8, 1)
    planes = folded.view(np.uint8).reshape(-1, 8)[:, :width].T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # a search for longer repeats would find none
    stream = packer.compress(levels.tobytes() + planes.tobytes()) + packer.flush()
    return stream + (zlib.crc32(z.tobytes()).to_bytes(4) if len(places) < _FEW else b"")


def decoded(code: bytes, cuts: Sequence[View]) -> np.ndarray:
    """The weights that a code stands for."""
    start, size = sum(d + b * a for b, d, a in cuts), sum(b * d * a for b, d, a in cuts)
    data = zlib.decompressobj().decompress(code, start + 8 * size)
    places, spacings = _kept(np.frombuffer(data, np.int8, start), cuts)
    z = quick_normals(np.random.PCG64(zlib.crc32(code)), size)
    if len(places):
        planes = np.frombuffer(data, np.uint8, offset=start).reshape(-1, len(places))
        folded = planes[0].astype(np.int32 if len(planes) < 4 else np.int64)
        for place, plane in enumerate(planes[1:], start=1):
            folded += plane.astype(folded.dtype) << 8 * place
        whole = ((folded >> 1) ^ -(folded & 1)).astype(np.float32)
        z[places] = whole * spacings / np.sqrt(1 + spacings**2 / 12)
    return z
