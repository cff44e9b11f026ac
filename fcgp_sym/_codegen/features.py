"""The data as a table of features: one row for each point and output."""

import math
from collections.abc import Iterable

import numpy as np
import sympy as sp

from .._algebra.wick.sectors import BlockMatrix
from .._algebra.wick.terms import expand
from .._base.checks import fits_in_memory
from .._base.precision import to_mpf
from .._formulas.formula import Formula
from .indexed import Program
from .tensors import Arrays, Assembler, numeric_shape


class Features:
    """Maps data to the table ``Phi``, so that ``Phi' u`` holds all the source tensors, flat."""

    def __init__(
        self, net: Formula, matrices: Iterable[BlockMatrix] = (), backend: str = "numpy"
    ) -> None:
        net.require_numbers()
        self._input, self._exact = net.input.name, backend == "mpmath"
        self._outputs = math.prod(net.output_shape)
        self._assemblers = [Assembler(m, backend) for m in matrices if not m.is_source]
        self._programs, self._shapes = [], {}
        for feature in expand(net).features:
            shape = self._shapes[feature.letter.name] = numeric_shape(feature.letter.shape)
            indices = [sp.Dummy(integer=True) for _ in feature.sizes]
            free = {} if net.output is None else {net.output[0]: self._outputs}
            free |= dict(zip(indices, shape, strict=False))
            self._programs.append(Program(feature.formula(indices), free, backend))
        edges = np.cumsum([0, *map(math.prod, self._shapes.values())]).tolist()
        self._slices = list(map(slice, edges, edges[1:]))
        self.width = edges[-1]

    def __call__(self, X: np.ndarray, name: str = "X") -> np.ndarray:
        """The table for checked points. Where it equals the data it is a view, not a copy."""
        rows = len(X) * self._outputs
        if rows * self.width > X.size:
            what = f"The {rows:,} x {self.width:,} table of features of {name}"
            fits_in_memory(what, 3 * rows * self.width, "use fewer points or a smaller input")
        arrays = {self._input: np.frompyfunc(to_mpf, 1, 1)(X) if self._exact else X}
        with np.errstate(all="ignore"):
            tensors = [program(arrays)[0] for program in self._programs]
        parts = [np.broadcast_to(t, (len(X), *t.shape[1:])).reshape(rows, -1) for t in tensors]
        table = parts[0] if len(parts) == 1 else np.hstack([np.empty((rows, 0)), *parts])
        if self._exact or np.may_share_memory(table, X) or np.isfinite(table).all():
            return table if self._exact else np.ascontiguousarray(table, dtype=float)
        raise ValueError(
            f"The network's formula is not finite on some points of {name}; rescale or drop them."
        )

    def split(self, flat: np.ndarray) -> Arrays:
        """A batch of flat vectors as views of the source tensors."""
        return {
            name: flat[:, where].reshape(len(flat), *shape)
            for (name, shape), where in zip(self._shapes.items(), self._slices, strict=True)
        }

    def unpack(self, flat: np.ndarray) -> Arrays:
        """A batch of flat vectors as source tensors, and the matrices built from them."""
        sources = self.split(flat)
        return sources | {build.name: build(sources, len(flat)) for build in self._assemblers}

    def unpack_one(self, flat: np.ndarray) -> Arrays:
        return {name: array[0, ...] for name, array in self.unpack(flat[None]).items()}

    def pack(self, gradients: Arrays, batch: int) -> np.ndarray:
        """The adjoint of ``unpack``: gradients in those tensors as a batch of flat vectors."""
        flat = np.empty((batch, self.width))
        sources = self.split(flat)
        for name, source in sources.items():
            source[...] = gradients.get(name, 0)
        for build in self._assemblers:
            build.pull_back(gradients[build.name], sources)
        return flat
