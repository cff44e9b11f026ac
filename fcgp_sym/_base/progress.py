"""A progress bar that appears only when work lasts, and only on a terminal."""

import os
import sys
from typing import Any

from tqdm import tqdm


def progress(*args: Any, **options: Any) -> tqdm:
    """``TQDM_DISABLE=1`` switches it off, and ``TQDM_DISABLE=0`` shows it on any stream."""
    # tqdm's own reading of the variable would be overridden by disable=None, its "terminals only".
    switch = os.environ.get("TQDM_DISABLE")
    disable = switch.lower() not in ("0", "false") if switch else None
    return tqdm(*args, delay=3, leave=False, disable=sys.stderr is None or disable, **options)
