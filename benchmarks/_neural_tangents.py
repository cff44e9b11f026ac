"""The peer's side of ``kernels.py``: replace the data in a file by tangent kernels and times."""

import sys
import time
from unittest.mock import MagicMock

import jax
import numpy as np

# Only neural-tangents' experimental module needs TensorFlow.
sys.modules["neural_tangents.experimental"] = MagicMock()
jax.config.update("jax_enable_x64", True)

from neural_tangents import stax  # noqa: E402

data, found = np.load(sys.argv[1]), {}
scales = {"W_std": 1.5**0.5, "b_std": 0.1**0.5}
dense, conv = stax.Dense(1, **scales), stax.Conv(1, (3, 3), padding="CIRCULAR", **scales)
for name, layers, X in [
    ("erf", [dense, stax.Erf()] * 6, data["X"]),
    ("relu", [dense, stax.Relu()] * 6, data["X"]),
    ("cnn", [conv, stax.Relu()] * 3 + [stax.GlobalAvgPool()], data["images"]),
]:
    kernel, times = jax.jit(stax.serial(*layers, dense)[2], static_argnums=2), []
    for _ in range(3):
        start = time.process_time()
        found[name] = np.asarray(kernel(X, None, "ntk"))
        times.append(time.process_time() - start)
    found[f"{name} seconds"] = min(times)
np.savez(sys.argv[1], **found)
