"""The one way to work through many items in bounded memory."""

from collections.abc import Iterator

FLOATS = 2**20  # how many numbers one block holds, unless its caller has a reason for another size
CACHED = 2**15  # for a loop that passes over its arrays many times, so that they stay in the cache
LARGE = 2**24  # where each block repeats some work, such as a pass over all the training points


def blocks(count: int, each: float, floats: int = FLOATS) -> Iterator[slice]:
    """Split ``count`` items of ``each`` numbers into slices of at most ``floats``, or one item."""
    step = max(1, int(floats // max(each, 1)))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
