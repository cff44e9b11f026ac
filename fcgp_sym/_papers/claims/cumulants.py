"""The printed cumulants of the linear CNN (App. F)."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import sympy as sp

from ..._base.claim import Claim
from ..._networks.builtin import CNN, LinearCNN
from ...derive._cumulants.cumulant import cumulant, pairings
from ...derive._cumulants.fourth_cumulant import Average, fourth_cumulant, phi
from . import arbiters

N, S, C = sp.symbols("N S C", integer=True, positive=True)
var_a, var_w = sp.symbols("var_a var_w", positive=True)
T = sp.MatrixSymbol("T", N, S)
lam = var_a / N * var_w / S
_NET = LinearCNN(N, S, C, var_a=var_a, var_w=var_w)

Pairs = tuple[tuple[int, int], ...]
# A labelled term: the pairs of inputs that are dotted, and the pairs that share a window index.
Term = tuple[Pairs, Pairs]


def _read(text: str) -> Term:
    """Read a term in the paper's notation, such as ``(1_i 2_j)(3_i 4_j)``."""
    slots = [(int(copy), index) for copy, index in re.findall(r"(\d+)_(\w)", text)]

    def paired(copies: list[int]) -> Pairs:
        return tuple(sorted((min(p), max(p)) for p in zip(copies[::2], copies[1::2], strict=True)))

    by_index = sorted(slots, key=lambda slot: slot[1])
    return paired([copy for copy, _ in slots]), paired([copy for copy, _ in by_index])


def _total(terms: Iterable[Term]) -> sp.Expr:
    """One symbol for each term, named in the paper's notation with the indices in a fixed order."""
    symbols = []
    for dotted, shared in terms:
        index = {
            copy: letter for letter, pair in zip("ijkl", shared, strict=False) for copy in pair
        }
        symbols.append(sp.Symbol("".join(f"({a}{index[a]},{b}{index[b]})" for a, b in dotted)))
    return sp.Add(*symbols)


def _enumerated(order: int) -> sp.Expr:
    terms = list(pairings(_NET, order))
    (coefficient,) = {term.coefficient for term in terms}
    return coefficient * _total(_read(str(term)) for term in terms)


def kernel() -> Claim:
    return Claim(
        about="the linear CNN's kernel, summed against u",
        printed=var_a * var_w / (N * S) * sp.Trace(T.T * T),
        derived=cumulant(_NET, 2),
    )


def general_cumulant() -> Claim:
    """Against u, each of the terms that chain all m indices is the same trace."""
    halves = range(1, 11)
    return Claim(
        about="the cumulants as (2m-1)! chains, summed against u, to order 20",
        names=[f"order {2 * m}" for m in halves],
        printed=[
            lam**m / C ** (m - 1) * sp.factorial(2 * m - 1) * sp.Trace((T.T * T) ** m)
            for m in halves
        ],
        derived=[cumulant(_NET, 2 * m) for m in halves],
    )


def any_activation() -> Claim:
    """Each average over a channel's weights is left as an unknown number."""
    mean, (i, j) = sp.Function("mean"), sp.symbols("i j", integer=True)
    pairs = [
        (phi[1, i] * phi[a, i], phi[b, j] * phi[c, j])
        for a, b, c in ((2, 3, 4), (3, 2, 4), (4, 2, 3))
    ]
    connected = sum(mean(left * right) - mean(left) * mean(right) for left, right in pairs)
    net = CNN(N, S, C, activation=sp.tanh, var_a=var_a, var_w=var_w)
    return Claim(
        about="the fourth cumulant for any activation phi",
        printed=(var_a / (C * N)) ** 2 * C * sp.Sum(connected, (i, 0, N - 1), (j, 0, N - 1)),
        derived=fourth_cumulant(net).expr.replace(Average, mean),
    )


def fourth() -> Claim:
    terms = [
        f"(1_i {a}_j)({first}_i {second}_j)"
        for a, *rest in ((2, 3, 4), (3, 2, 4), (4, 2, 3))
        for first, second in (rest, rest[::-1])
    ]
    return Claim(
        about="the six terms of the fourth cumulant",
        printed=lam**2 / C * _total(map(_read, terms)),
        derived=_enumerated(4),
    )


def sixth() -> Claim:
    form = "({}_i {}_j)({}_i {}_k)({}_j {}_k)"
    terms = {_read(form.format(*copies)) for copies in itertools.permutations(range(1, 7))}
    return Claim(
        about="the sixth cumulant's terms, and their number",
        names=("terms", "number"),
        printed=[lam**3 / C**2 * _total(terms), 120],
        derived=[_enumerated(6), cumulant(_NET, 6).n_terms],
    )


def _matchings(copies: tuple[int, ...]) -> Iterator[Pairs]:
    if not copies:
        yield ()
    for other in copies[1:]:
        for rest in _matchings(tuple(copy for copy in copies[1:] if copy != other)):
            yield ((copies[0], other), *rest)


def _loops(dotted: Pairs, shared: Pairs) -> tuple[int, ...]:
    """How many window indices each closed chain of a term runs through."""
    groups = [set(pair) for pair in shared]
    for a, b in dotted:
        met = [group for group in groups if a in group or b in group]
        groups = [group for group in groups if group not in met] + [set().union(*met)]
    return tuple(sorted(len(group) // 2 for group in groups))


def rules() -> Claim:
    """Rule 1 makes the indices a matching, rule 2 keeps dotted pairs out, rule 3 bars no more."""
    matchings = list(_matchings(tuple(range(8))))
    admitted = Counter(
        _loops(dotted, shared)
        for dotted, shared in itertools.product(matchings, repeat=2)
        if not set(dotted) & set(shared)
    )
    traces = (n * sp.Mul(*(sp.Trace((T.T * T) ** k) for k in ks)) for ks, n in admitted.items())
    derived = cumulant(LinearCNN(N, S, C), 8)
    return Claim(
        about="the terms that its three rules admit at order 8, summed against u",
        printed=sp.Add(*traces) / (N * S) ** 4 / C**3,
        derived=derived,
        arbiter=arbiters.eighth_cumulant(),
        note=f"The rules admit {admitted.total():,} terms, of which {derived.n_terms:,} are "
        "connected. Rule 3's example is two separate loops, which cancel from a cumulant. The "
        "conjectured count (2m-1)! is that of the single loops, and is all that Eq. 16 uses.",
    )


CLAIMS: dict[str, Callable[[], Claim]] = {
    "13": kernel,
    "14": general_cumulant,
    "F.18": any_activation,
    "F.22": fourth,
    "F.28": sixth,
    "F.29": rules,
}
