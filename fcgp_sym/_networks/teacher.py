"""The one description of synthetic data: standard normal inputs, and a rule for their labels."""

import math
import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import rationalise
from .._base.latex import latex
from .._base.rounding import inline
from .._codegen.network import compiled
from .._codegen.scalar import lambdify
from .._codegen.singular import outgrows_gaussian, require_moment
from .._formulas.activations import ActivationLike, find_formula, z
from .._formulas.symbols import Scalar, as_variance
from .network import Network

Target = Callable[[np.ndarray], np.ndarray]
_on_arrays = lru_cache(maxsize=32)(lambdify)  # a simulation draws a teacher for each run


def directions(count: int) -> tuple[sp.Symbol, ...]:
    """The teacher's coordinates in a window."""
    return tuple(sp.Symbol(f"nu_{k + 1}", real=True) for k in range(count))


def _by_name(symbol: sp.Symbol) -> list[str | int]:
    """So that z2 comes before z10."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", symbol.name)]


def _link(given: ActivationLike) -> sp.Expr:
    link = given.expr if isinstance(given, sp.Lambda) else given
    if not isinstance(link, sp.Expr):
        link = find_formula(link)
    if link is None or link.is_Matrix or link.has(sp.Indexed, sp.I) or not link.free_symbols:
        raise ValueError(
            "teacher must be a link, as a real SymPy expression such as z1 + z1 * z2, an "
            f"activation's name or function, or a Network, not {given!r}."
        )
    symbols = sorted(link.free_symbols, key=_by_name)
    return rationalise(link).xreplace(dict(zip(symbols, directions(len(symbols)), strict=True)))


@lru_cache(maxsize=64)
def require_mean_square(link: sp.Expr, nu: tuple[sp.Symbol, ...]) -> None:
    """Raise if labels from this link are seen to have none, and say why."""
    if len(nu) == 1:
        require_moment(link.xreplace({nu[0]: z}), 2, "teacher's link")
    with np.errstate(all="ignore"):
        labels = _on_arrays(nu, link)(*np.random.default_rng(0).standard_normal((len(nu), 100)))
    if np.isnan(labels).any():
        raise ValueError(f"teacher's link {link} must be real and finite on normal inputs.")
    if outgrows_gaussian(link, nu, 2):
        raise ValueError(
            f"teacher's link {link} grows too fast to have a finite mean square on standard normal "
            "inputs; use one that grows more slowly than exp(z**2 / 4)."
        )


def out_of_reach(link: sp.Expr) -> ValueError:
    """For a link that a quadrature fails on, though ``require_mean_square`` has passed it."""
    return ValueError(
        f"The quadrature cannot take the mean square of teacher's link {link}, which has a pole, "
        "or grows or varies too fast. Use a tamer link, or learning_curve(method='simulation')."
    )


class Teacher:
    """Standard normal inputs, with labels from a link or from a network.

    - ``rule``: a link, as a SymPy expression or an activation's name. Its symbols, in the order of
      their names, stand for ``x[0], x[1], ...``. For a network with windows they are the first
      entries of each window, and the target is the sum of the link over the windows, divided by the
      root of their number. A ``Network`` in its place gives a draw from that network's prior, and
      each data set has a new draw.
    - ``noise``: the variance of the Gaussian noise on the training labels.

    >>> z1, z2 = sp.symbols("z1 z2")
    >>> fc.Teacher(z1 + z1 * z2, noise=0.1)
    Teacher(nu_1*nu_2 + nu_1, noise=0.1)
    """

    def __init__(self, rule: ActivationLike | Network, *, noise: Scalar = 0) -> None:
        self.net: Network | None = rule if isinstance(rule, Network) else None
        self.link: Any = None if isinstance(rule, Network) else _link(rule)
        self.noise: sp.Expr = as_variance("noise", noise)

    @cached_property
    def nu(self) -> tuple[sp.Symbol, ...]:
        """The link's symbols, one for each direction; none for a network."""
        return directions(0 if self.link is None else len(self.link.free_symbols))

    def places(self, net: Network) -> np.ndarray:
        """At (window, direction), the position of the link's argument in a flattened point."""
        fields = net.layers.fields
        whole = np.arange(math.prod(net.input_shape))[None]
        windows = whole if isinstance(fields, str) else fields.places
        if windows.shape[1] < len(self.nu):
            raise ValueError(
                f"teacher has {len(self.nu)} directions, and net's filters have only "
                f"{windows.shape[1]} entries."
            )
        return windows[:, : len(self.nu)]

    def target(self, net: Network, rng: np.random.Generator) -> Target:
        """The labels without noise, as a function of points for ``net``. A network is drawn."""
        if (own := self.net) is None:
            places, link = self.places(net), _on_arrays(self.nu, self.link)
            root = math.sqrt(len(places))
            return lambda X: link(*X.reshape(len(X), -1)[:, places].T).sum(axis=0) / root
        if (own.input_shape, own.output_shape) != (net.input_shape, net.output_shape):
            raise ValueError(
                f"teacher maps the shape {own.input_shape} to {own.output_shape}, and net maps "
                f"{net.input_shape} to {net.output_shape}; they must agree."
            )
        weights = compiled(own).prior(rng)
        return lambda X: compiled(own).outputs(weights, own.points(X))[0]

    def draw(
        self, net: Network, n: int, *, n_test: int = 1000, seed: int | np.random.Generator = 0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """``X, y, X_test, y_test`` for a network. Only the training labels have noise.

        - ``net``: it gives the points their shape, and the link its windows.
        - ``n``, ``n_test``: the numbers of training and of test points.
        - ``seed``: an integer or a NumPy generator.

        >>> net = fc.FCN(5, 8, activation="relu")
        >>> X, y, X_test, y_test = fc.Teacher("tanh").draw(net, 20)
        >>> X.shape, np.allclose(y, np.tanh(X[:, 0]))
        ((20, 5), True)
        """
        rng = np.random.default_rng(seed)
        target = self.target(net, rng)
        X, X_test = (rng.standard_normal((count, *net.input_shape)) for count in (n, n_test))
        y = target(X)
        return X, y + math.sqrt(self.noise) * rng.standard_normal(y.shape), X_test, target(X_test)

    @property
    def rule(self) -> sp.Expr | Network:
        """The link, in the symbols ``nu``, or the network."""
        return self.link if self.net is None else self.net

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Teacher) and (self.rule, self.noise) == (other.rule, other.noise)

    def __hash__(self) -> int:
        return hash((self.rule, self.noise))

    def __repr__(self) -> str:
        rule = repr(self.net) if self.link is None else inline(self.link)
        noise = f"{float(self.noise):g}" if self.noise.is_number else self.noise
        return f"Teacher({rule}, noise={noise})"

    def _repr_latex_(self) -> str | None:
        if self.link is None:
            return None
        noise = rf" + \mathcal{{N}}\left(0, {latex(self.noise)}\right)" if self.noise != 0 else ""
        return f"$$y = {latex(self.link)}{noise}$$"


def as_teacher(given: Teacher | ActivationLike | Network) -> Teacher:
    """A bare link or network is a teacher without label noise."""
    return given if isinstance(given, Teacher) else Teacher(given)
