"""``solve``: check the request, and hand it to the equations that the network has."""

from typing import Any

import numpy as np

from .._networks.network import Network, require_network
from ..derive._large_data.equations import linear_windows, require_channels
from ..derive._large_data.windows import windows
from ._error import judged, warn_past_limit
from ._linear import solve_eq_16
from ._quadratic import solve_squares
from ._white import teacher_norms


def solve(
    net: Network,
    *,
    n: Any,
    noise: Any = 1,
    teacher_norm: Any = 1,
    q: Any = "exact",
    dps: int | None = None,
) -> Any:
    """Solve ``derive.ek_equations`` on the physical branch, for n Gaussian inputs.

    - ``teacher_norm``: for a linear CNN, the root mean square of the target; a sequence gives a
      teacher with several channels, by its singular values. For a sum of squares, the teacher's
      squared norm over that of all the student's units under the prior.
    - ``q``: the correction for finite n. "exact" takes it from Marchenko-Pastur, and "series" takes
      q_train from Naveh & Ringel's E.9. A number or a pair ``(q_train, q_test)`` is used as given;
      1 is the plain equivalent kernel. A sum of squares has no such correction.
    - ``dps``: return mpmath numbers right to this many digits, in place of floats.
    """
    require_network(net).require_numbers()
    if (shape := windows(net)).var_a is None:
        norms, _ = teacher_norms(teacher_norm)
        require_channels(shape, len(norms))
        if not (np.ndim(q) == 0 and q in ("exact", 1)):
            raise ValueError(f"The equations of this net have no factor q; leave q={q!r} out.")
        result: Any = solve_squares(net, n, noise, norms[0], dps)
    else:
        result = solve_eq_16(linear_windows(net), n, noise, teacher_norm, q, dps)
    warn_past_limit(judged(result), n, stacklevel=2)
    return result
