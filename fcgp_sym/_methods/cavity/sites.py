"""Many copies of one site, each with its own nonlinear weights, in the same fields."""

from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit

from ..._codegen.matrices import times
from .channel import Channel
from .equations import equations


class Sites:
    """Sites of ``channels`` channels with the features h, in the field D. ``feel`` adds b.

    The names are those of ``derive.cavity_equations``, with a leading axis of sites. They have
    the precision of h. ``shares`` are the sites' weights in a mean, and are equal unless the sites
    are ``tilted`` towards large readouts.
    """

    def __init__(
        self, channel: Channel, h: np.ndarray, channels: int, D: np.ndarray, *, tilted: bool = False
    ) -> None:
        self.channel, self.h, self.channels, self.count = channel, h, channels, len(h) // channels
        self.H, self._tilted = channel.dense(h, self.count), tilted
        self.D = D.astype(h.dtype, copy=False)
        self.J = channel.product(h, self.D, self.count)
        self.shares = np.full((self.count, 1, 1), 1 / self.count, h.dtype)
        units = self.H.shape[1]
        if channel.integrated:
            self.tau = equations().tau(H=self.H, J=self.J).astype(h.dtype, copy=False)
        else:
            self.tau = np.zeros((self.count, units, units), h.dtype)

    def response(self, h: np.ndarray) -> np.ndarray:
        """A: how the mean at the features h follows b, while the nonlinear weights stand still."""
        return self.channel.gram(h, times(self.shares * self.tau, self.H))

    def responds(self, b: np.ndarray) -> np.ndarray:
        """``A b``, without forming A."""
        return self.channel.gram(self.h, self.shares * equations().a(tau=self.tau, H=self.H, b=b))

    def feel(self, b: np.ndarray) -> "Sites":
        eq = equations()
        self.b, self.a = b.astype(self.h.dtype), np.ones_like(self.tau[..., :1])
        if self.channel.integrated:
            self.a = eq.a(tau=self.tau, H=self.H, b=self.b)
        self.Q = eq.Q(a=self.a, tau=self.tau)
        if self._tilted:
            weights = 1 / eq.omega(q=self._readouts)
            self.shares = weights / weights.sum()
        return self

    @property
    def _readouts(self) -> np.ndarray:
        return np.linalg.trace(self.Q)[:, None, None]

    def mean(self, h: np.ndarray | None = None) -> np.ndarray:
        """On the training points, or on those that have the features h."""
        return self.channel.gram(self.h if h is None else h, self.shares * self.a)

    def covariance(self, h: np.ndarray) -> np.ndarray:
        """That of the output on the points that have the features h, with the training points'."""
        second = self.channel.gram(h, times(self.shares * self.Q, self.H))
        second -= self.mean(h) * self.mean().T
        return second

    @cached_property
    def _blocks(self) -> np.ndarray:
        """The part of H H' that lies within channels."""
        return times(self.H, self.H.mT) * self._within

    @cached_property
    def _within(self) -> np.ndarray:
        owner = np.arange(self.H.shape[1]) // self.channel.units
        return owner[:, None] == owner

    def sizes(self) -> np.ndarray:
        """q for each site and channel."""
        return (self._blocks * self.Q).reshape(self.count, self.channels, -1).sum(-1)

    def log_weight(self, label: dict[str, float] | None) -> np.ndarray:
        """L plus the log of the tilt, or of the labels' probability; ``label`` has its symbols."""
        eq = equations()
        values = {"tau": self.tau, "a": self.a, "H": self.H, "J": self.J, "b": self.b}
        total = (eq.L if self.channel.integrated else eq.bare_L)(**values)
        if self._tilted:
            return total + np.log(eq.omega(q=self._readouts)).ravel()
        if label is None:
            return total
        odds = (2 * label["e"] - 1) * eq.odds(q=self.sizes(), **label)
        return total + log_expit(odds).sum(1)

    def force(self, label: dict[str, float] | None) -> np.ndarray:
        """The gradient of ``log_weight`` in h."""
        eq = equations()
        if self._tilted:
            v = eq.tilt_slope(q=self._readouts)
            force = self._force_with(v * np.eye(self.Q.shape[1], dtype=v.dtype))
        elif label is None:
            force = eq.force(a=self.a, b=self.b, Q=self.Q, J=self.J)
        else:
            q = self.sizes()
            v = eq.label_slope(q=q, p=expit(eq.odds(q=q, **label)), **label)
            v = np.repeat(v, self.channel.units, axis=1)[..., None].astype(q.dtype)
            force = self._force_with(v * self._blocks)
            force += eq.F_W(W=v * self.Q * self._within, H=self.H)
        return self.channel.folded(force)

    def _force_with(self, Lambda: np.ndarray) -> np.ndarray:
        """The gradient in H of L plus the mean of ``a' Lambda a``."""
        eq, values = equations(), {"tau": self.tau, "a": self.a, "Lambda": Lambda}
        da = eq.da(**values)
        dQ = eq.dQ(a=self.a, da=da, dtau=eq.dtau(**values))
        return eq.force(a=self.a + da, b=self.b, Q=self.Q + dQ, J=self.J)
