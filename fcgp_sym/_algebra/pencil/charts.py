"""Other pencils of the same expression, in which a Haar matrix's cavity has other poles.

The cavity K is infinite where the walks that do not step back have a zero mode, though the inverse
exists: for ``(U + c)^-1`` that is everywhere inside the unit circle. But ``y = U x`` may as well be
written ``U* y = x``, which exchanges the two sides of that step. At any values, some choice of the
ways to write the steps makes K finite.
"""

from collections.abc import Iterator
from dataclasses import replace

import sympy as sp

from .letters import Part, RandomLetter
from .linearize import Pencil
from .self_energy import Place, Port


def places_at(pencil: Pencil, port: Port, reads: bool) -> Iterator[Place]:
    """Those whose matrix ``reads`` the block of a port, or else whose adjoint writes to it."""
    for place in pencil.random:
        letter, block = (place[0], place[2]) if reads else (place[0].adjoint(), place[1])
        if (letter.whole, letter.cols, block) == port:
            yield place


def _columns(pencil: Pencil, letter: RandomLetter) -> list[Part]:
    """The parts into which the columns of a Haar matrix are cut. Those not in use are one."""
    others = (other for other, _, _ in pencil.random if other.matrix == letter.matrix)
    used = {x.cols if x.transposed == letter.transposed else x.rows for x in others}
    parts = [part for part in used if part]
    if (rest := sp.expand(letter.matrix.rows - sum(length for _, length in parts))) != 0:
        parts.append((sp.S.NegativeOne, rest))
    return sorted(parts, key=lambda part: str(part[::-1]))


def rewritten(pencil: Pencil, place: Place) -> Pencil | None:
    """The pencil with new blocks for ``y = U x`` at one place, defined by ``U* y = x``.

    A block row has the size of its block, so there is none if U's two sides are cut differently.
    """
    (letter, i, j), start = place, len(pencil.sizes)
    rows, cols = _columns(pencil, letter.transpose()), _columns(pencil, letter)
    sizes = tuple(length for _, length in rows)
    if sizes != tuple(length for _, length in cols):
        return None
    assert letter.rows
    assert letter.cols
    constant = pencil.constant | {
        (i, start + rows.index(letter.rows)): pencil.random[place],
        (start + cols.index(letter.cols), j): sp.S.NegativeOne,
    }
    random = {other: c for other, c in pencil.random.items() if other != place}
    for k, own_rows in enumerate(cols, start):
        for l, own_cols in enumerate(rows, start):
            random[letter.adjoint()._replace(rows=own_rows, cols=own_cols), k, l] = sp.S.One
    inverted = (*pencil.inverted, *range(start, start + len(sizes)))
    return replace(
        pencil, sizes=pencil.sizes + sizes, constant=constant, random=random, inverted=inverted
    )
