"""From a graph to straight-line NumPy code, for one size of each argument.

The source holds nothing of the formula but shapes and the order of operations: numbers and
functions reach it through its namespace.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy import sparse

from .._base.precision import working
from . import functions as fn
from .adjoint import gradients
from .einsum import Labels
from .graph import POINT, Node, View, make, ordered, sized, sizes_of, spread
from .scalar import lambdify

_POWERS = {2: "{0} * {0}", 3: "{0} * {0} * {0}", -1: "1 / {0}", -2: "1 / ({0} * {0})"}
_POWERS |= {sp.S.Half: "np.sqrt({0})", -sp.S.Half: "1 / np.sqrt({0})"}
_POWERS |= {4: "np.square({0} * {0})", -3 * sp.S.Half: "1 / ({0} * np.sqrt({0}))"}
_FIXED, _FORWARD, _BACKWARD = range(3)
_SHORT = 48


class _Array(NamedTuple):
    """A variable of the generated code, with its axes in the order that they have in memory."""

    name: str
    sizes: dict[Hashable, int]


def _scatter(positions: np.ndarray, size: int) -> sparse.csr_array:
    count = positions.size
    return sparse.csr_array((np.ones(count), (positions, np.arange(count))), (size, count))


def _single(array: Any) -> Any:
    return array.astype(np.float32) if array.dtype == float else array


def _float(number: sp.Expr) -> np.float64:
    """SymPy's own evaluation of a special function would set mpmath's global precision."""
    if number.is_Atom:
        return np.float64(np.nan if number is sp.zoo else number)
    with working(20):
        value = complex(lambdify([], number, "mpmath")())
    return np.float64(np.nan if value.imag else value.real)


class _Writer:
    def __init__(self, backend: str, single: bool) -> None:
        self.backend, self.single, self.stage = backend, single, _FORWARD
        self.namespace: dict[str, Any] = {"np": np, "scatter": _scatter, "single": _single}
        self.stages: dict[str, int] = {}  # when each variable is known
        self.lines: dict[
            str, tuple[str, Sequence[str]]
        ] = {}  # code -> its variable, those it reads
        self.arguments: dict[str, str] = {}
        self._arrays: dict[Node, _Array] = {}
        self._low: set[str] = set()  # the variables that are known to be in single precision

    def argument(self, name: str, stage: int) -> str:
        variable = self.arguments[name] = f"a{len(self.arguments)}"
        self.stages[variable] = stage
        return variable

    def line(self, template: str, *reads: str) -> str:
        """The variable that holds ``template.format(*reads)``."""
        if not self.single or all(self.stages[name] == _FIXED for name in reads):
            return self._line(template, *reads)
        name = self._line(template, *map(self.lowered, reads))
        # Arithmetic keeps the precision of its operands, and a function need not.
        if template.partition("(")[0] not in (*self.namespace, "np.zeros"):
            self._low.add(name)
        return name

    def lowered(self, name: str) -> str:
        """In single precision, if that is wanted. What is fixed, such as indices, is worked out
        in double precision first."""
        return self._line("single({})", name) if self.single and name not in self._low else name

    def _line(self, template: str, *reads: str) -> str:
        code = template.format(*reads)
        if code not in self.lines:
            self.lines[code] = f"t{len(self.lines)}", reads
            varies = any(self.stages[name] != _FIXED for name in reads)
            self.stages[self.lines[code][0]] = self.stage if varies else _FIXED
        return self.lines[code][0]

    def outside(self, value: Any) -> str:
        name = f"c{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def result(self, view: View, axes: Labels) -> str:
        """The variable of a view, with one axis for each of ``axes``."""
        for node in ordered([view], lambda n: () if n in self._arrays else n.args):
            if node not in self._arrays:
                self._arrays[node] = getattr(self, f"_{node.kind}")(node)
        array = self._read(view)
        if not array.sizes:
            return self.line(f"np.reshape({{}}, {(1,) * len(axes)})", array.name)
        return self._arranged(array, [[a] if a in array.sizes else [] for a in axes])

    def _read(self, view: View) -> _Array:
        name, sizes = self._arrays[view.node]
        names = dict(zip(view.node.labels, view.labels, strict=True))
        return _Array(name, {names[label]: size for label, size in sizes.items()})

    def _arranged(self, array: _Array, groups: Sequence[Sequence[Hashable]]) -> str:
        """The array with one axis for each group of labels."""
        have = list(array.sizes)
        order = tuple(have.index(label) for group in groups for label in group)
        shape = tuple(math.prod(array.sizes[label] for label in group) for group in groups)
        code = "{}" if have else "np.asarray({})"
        if order != tuple(range(len(order))):
            code += ".T" if len(order) == 2 else f".transpose{order}"
        if any(len(group) != 1 for group in groups):
            code += f".reshape({shape})"
        return array.name if code == "{}" else self.line(code, array.name)

    def _shaped(
        self, name: str, groups: list[list[Hashable]], sizes: Mapping[Hashable, int]
    ) -> _Array:
        """The inverse of ``_arranged``."""
        found = {label: sizes[label] for group in groups for label in group}
        if any(len(group) != 1 for group in groups):
            name = self.line(f"{{}}.reshape({tuple(found.values())})", name)
        return _Array(name, found)

    def _aligned(self, node: Node) -> tuple[list[str], dict[Hashable, int]]:
        """A node's arguments, ready to broadcast, in the layout of the largest."""
        arrays = [self._read(arg) for arg in node.args]
        sizes: dict[Hashable, int] = {}
        for array in sorted(arrays, key=lambda array: -math.prod(array.sizes.values())):
            sizes = {a: n for a, n in array.sizes.items() if a not in sizes} | sizes
        sizes = {a: n for a, n in node.sizes.items() if a not in sizes} | sizes
        names = []
        for array in arrays:
            groups = [[label] if label in array.sizes else [] for label in sizes]
            while groups and not groups[0]:
                groups.pop(0)
            names.append(self._arranged(array, groups) if groups else array.name)
        return names, sizes

    def _leaf(self, node: Node) -> _Array:
        return _Array(
            self.line(f"{{}}.reshape({node.shape})", self.arguments[node.data]), node.sizes
        )

    def _number(self, node: Node) -> _Array:
        if self.backend == "numpy":
            return _Array(self.line(self.outside(_float(node.data))), {})
        return _Array(self.line(f"{self.outside(lambdify([], node.data, self.backend))}()"), {})

    def _range(self, node: Node) -> _Array:
        return _Array(self.line(f"np.arange({node.shape[0]}.0)"), node.sizes)

    def _add(self, node: Node) -> _Array:
        names, sizes = self._aligned(node)
        terms = list(zip(node.data, names, strict=True))
        if len(terms) > 1 and terms[0][0] < 0:
            terms[:2] = terms[1::-1]
        name = terms[0][1] if terms[0][0] > 0 else self.line("-{}", terms[0][1])
        for sign, other in terms[1:]:
            name = self.line("{} + {}" if sign > 0 else "{} - {}", name, other)
        if len(sizes) > len(sizes_of(node.args)):
            name = self.line(f"np.broadcast_to({{}}, {tuple(sizes.values())})", name)
        return _Array(name, sizes)

    def _map(self, node: Node) -> _Array:
        names, sizes = self._aligned(node)
        if self.backend != "numpy" and not fn.is_internal(node.data):
            function = np.frompyfunc(fn.precise(node.data), len(names), 1)
        elif (
            node.data is sp.Pow
            and node.args[1].node.kind == "number"
            and node.args[1].node.data in _POWERS
        ):
            return _Array(self.line(_POWERS[node.args[1].node.data], names[0]), sizes)
        else:
            function = fn.numeric(node.data)
        call = f"{self.outside(function)}({', '.join(['{}'] * len(names))})"
        return _Array(self.line(call, *names), sizes)

    def _reduced(self, node: Node, ufunc: str) -> _Array:
        """NumPy is slow along a short inner axis, so that is moved outside, for later lines too."""
        (source,) = node.args
        array = self._read(source)
        gone = [label for label in array.sizes if label not in node.labels]
        kept = {label: n for label, n in array.sizes.items() if label in node.labels}
        if not gone:
            return array
        inner = math.prod(list(array.sizes.values())[list(array.sizes).index(gone[0]) :])
        if inner <= _SHORT < math.prod(array.sizes.values()) // inner:
            moved = self._arranged(array, [[label] for label in (*gone, *kept)])
            array = _Array(self.line("{}.copy()", moved), {a: array.sizes[a] for a in gone} | kept)
            own = dict(zip(source.labels, source.node.labels, strict=True))
            self._arrays[source.node] = _Array(
                array.name, {own[a]: n for a, n in array.sizes.items()}
            )
        axes = tuple(axis for axis, label in enumerate(array.sizes) if label in gone)
        return _Array(self.line(f"np.{ufunc}.reduce({{}}, {axes})", array.name), kept)

    def _peak(self, node: Node) -> _Array:
        return self._reduced(node, "maximum")

    def _product(self, node: Node) -> _Array:
        if len(node.args) == 1:
            return self._reduced(node, "add")
        if len(node.labels) == len(sizes := sizes_of(node.args)):
            names, sizes = self._aligned(node)
            return _Array(self.line(" * ".join(["{}"] * len(names)), *names), sizes)
        a, b = sorted(
            map(self._read, node.args), key=lambda array: -math.prod(array.sizes.values())
        )
        batch = [[label] for label in a.sizes if label in b.sizes and label in node.labels]
        summed = [label for label in a.sizes if label not in node.labels]
        rows = [label for label in a.sizes if label not in b.sizes]
        columns = [label for label in b.sizes if label not in a.sizes]
        if not columns and batch:  # many small products of a matrix and a vector
            number = {label: at for at, label in enumerate(a.sizes)}
            kept = {label: n for label, n in a.sizes.items() if label in node.labels}
            axes = [[number[label] for label in labels] for labels in (a.sizes, b.sizes, kept)]
            code = f"np.einsum({{}}, {axes[0]}, {{}}, {axes[1]}, {axes[2]})"
            return _Array(self.line(code, a.name, b.name), kept)
        left, right = (
            self._arranged(a, [*batch, rows, summed]),
            self._arranged(b, [*batch, summed, columns]),
        )
        return self._shaped(
            self.line("{} @ {}" if batch else "{}.dot({})", left, right),
            [*batch, rows, columns],
            sizes,
        )

    def _positions(self, view: View) -> str:
        flat = self._arranged(self._read(view), [view.labels])
        return self.line("np.rint({}.astype(float)).astype(int)", flat)

    def _take(self, node: Node) -> _Array:
        source, where = node.args
        array = self._read(source)
        rest = [[label] for label in array.sizes if label in node.labels]
        flat = self._arranged(array, [[a for a in source.labels if a not in node.labels], *rest])
        name = self.line("{}.take({}, 0)", flat, self._positions(where))
        return self._shaped(name, [list(where.labels), *rest], node.sizes)

    def _put(self, node: Node) -> _Array:
        array, where = self._read(node.args[0]), node.args[1]
        rest = [label for label in array.sizes if label in node.labels]
        filled = [label for label in node.labels if label not in rest]
        size = math.prod(node.sizes[label] for label in filled)
        matrix = self.line(f"scatter({{}}, {size})", self._positions(where))
        name = self.line("{} @ {}", matrix, self._arranged(array, [where.labels, rest]))
        return self._shaped(name, [filled, rest], node.sizes)

    def body(self, stage: int, results: Sequence[str]) -> list[str]:
        """The lines of a stage. Each array is dropped after the last line that reads it."""
        own = {code: line for code, line in self.lines.items() if self.stages[line[0]] == stage}
        later = (reads for name, reads in self.lines.values() if self.stages[name] > stage)
        needed, text = set(results).union(*later), []
        for code, (name, reads) in reversed(own.items()):
            last = sorted({r for r in reads if r not in needed and self.stages[r] == stage})
            needed.update(last)
            text.append(f"{name} = {code}" + (f"; del {', '.join(last)}" if last else ""))
        return text[::-1]


def generate(
    outputs: Sequence[tuple[View, Labels]],
    lengths: Mapping[str, int],
    fixed: Sequence[str],
    wanted: Sequence[str],
    backend: str,
    points: int,
    single: bool = False,
) -> Callable[..., Any]:
    """The function ``fixed arrays -> (the other arrays -> (outputs, pullback))``.

    ``lengths`` gives each argument's leading length. An output has the listed axes, of length one
    where it is constant, but at least ``points`` points. ``pullback`` takes a cotangent of the same
    shape for each, and returns the gradients in the tensors ``wanted``.
    """
    writer = _Writer(backend, single)
    first = [writer.argument(name, _FIXED) for name in fixed]
    second = [writer.argument(name, _FORWARD) for name in lengths if name not in fixed]
    roots = sized([view for view, _ in outputs], lengths)
    roots = [spread(root, {POINT: points}) if points > 1 else root for root in roots]
    values = [
        writer.lowered(writer.result(root, axes))
        for root, (_, axes) in zip(roots, outputs, strict=True)
    ]

    writer.stage, third, cotangents = _BACKWARD, [], []
    for at, (root, (_, axes)) in enumerate(zip(roots, outputs, strict=True)):
        third.append(writer.argument(name := f"cotangent {at}", _BACKWARD))
        cotangents.append(
            make("leaf", name, (), {a: root.sizes[a] for a in axes if a in root.labels})
        )
    found, slopes = gradients(roots, cotangents, wanted), []
    for name in wanted:
        like = writer.arguments[name]
        if name in found:
            flat = writer.result(found[name], _leaf_labels(roots, name))
            slopes.append(writer.line("{}.reshape({}.shape)", flat, like))
        else:
            slopes.append(writer.line("np.zeros({}.shape)", like))

    def listed(names: Sequence[str]) -> str:
        return "".join(f"{name}, " for name in names)

    results = [*values, *slopes]
    source = [
        f"def bind({listed(first)}):",
        *(f"    {line}" for line in writer.body(_FIXED, results)),
        f"    def forward({listed(second)}):",
        *(f"        {line}" for line in writer.body(_FORWARD, results)),
        f"        def pullback({listed(third)}):",
        *(f"            {line}" for line in writer.body(_BACKWARD, results)),
        f"            return ({listed(slopes)})",
        f"        return ({listed(values)}), pullback",
        "    return forward",
    ]
    exec(compile("\n".join(source), "<generated>", "exec"), writer.namespace)
    writer.namespace["bind"].source = "\n".join(source)
    return writer.namespace["bind"]


def _leaf_labels(roots: Sequence[View], name: str) -> Labels:
    return next(n.labels for n in ordered(roots) if n.kind == "leaf" and n.data == name)
