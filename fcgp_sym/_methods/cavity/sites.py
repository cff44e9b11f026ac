"""Many copies of one site, each with its own nonlinear weights, in the same fields."""

from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit

from ..._codegen.matrices import times
from .channel import Channel
from .equations import equations


class Sites:
    """Sites of ``channels`` channels with the features h, in the field D. ``feel`` adds b.

    The names are those of ``derive.cavity_equations``, with a leading axis of sites.
    """

    def __init__(self, channel: Channel, h: np.ndarray, channels: int, D: np.ndarray) -> None:
        self.channel, self.h, self.channels, self.count = channel, h, channels, len(h) // channels
        self.H, self.J = channel.dense(h, self.count), channel.product(h, D, self.count)
        units = self.H.shape[1]
        if channel.integrated:
            self.tau = equations().tau(H=self.H, J=self.J)
        else:
            self.tau = np.zeros((self.count, units, units))

    def response(self) -> np.ndarray:
        """A: how the mean follows b while the nonlinear weights stand still."""
        return self.channel.gram(self.h, times(self.tau, self.H)) / self.count

    def feel(self, b: np.ndarray) -> "Sites":
        self.b, self.a = b, np.ones_like(self.tau[..., :1])
        if self.channel.integrated:
            self.a = equations().a(tau=self.tau, H=self.H, b=b)
        self.Q = equations().Q(a=self.a, tau=self.tau)
        return self

    def mean(self) -> np.ndarray:
        return self.channel.gram(self.h, self.a) / self.count

    def covariance(self) -> np.ndarray:
        mean = self.mean()
        return self.channel.gram(self.h, times(self.Q, self.H)) / self.count - mean @ mean.T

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
        """L plus the labels' log probability; ``label`` has its symbols."""
        eq = equations()
        values = {"tau": self.tau, "a": self.a, "H": self.H, "J": self.J, "b": self.b}
        total = (eq.L if self.channel.integrated else eq.bare_L)(**values)
        if label is None:
            return total
        odds = (2 * label["e"] - 1) * eq.odds(q=self.sizes(), **label)
        return total + log_expit(odds).sum(1)

    def force(self, label: dict[str, float] | None) -> np.ndarray:
        """The gradient of ``log_weight`` in h."""
        eq, a, Q = equations(), self.a, self.Q
        if label is None:
            return self.channel.folded(eq.force(a=a, b=self.b, Q=Q, J=self.J))
        q = self.sizes()
        v = eq.label_slope(q=q, p=expit(eq.odds(q=q, **label)), **label)
        v = np.repeat(v, self.channel.units, axis=1)[..., None]
        values = {"tau": self.tau, "a": a, "Lambda": v * self._blocks}
        da = eq.da(**values)
        dQ = eq.dQ(a=a, da=da, dtau=eq.dtau(**values))
        force = eq.force(a=a + da, b=self.b, Q=Q + dQ, J=self.J)
        force += eq.F_W(W=v * Q * self._within, H=self.H)
        return self.channel.folded(force)
