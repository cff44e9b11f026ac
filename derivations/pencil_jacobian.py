"""The spectrum of a deep network's Jacobian, and dynamical isometry, beside sampled networks.

The Jacobian is ``J = D_L W_L ... D_1 W_1``, where D has the slopes of one layer. For ReLU and hard
tanh a share p of them is 1 and the rest 0, so each layer keeps k = p n rows of its weights. Their
variance 1 / k is the critical one, at which the eigenvalues of ``J J'`` have the mean 1. They stay
near 1 at any depth only if the weights are orthogonal and p nears 1 (Pennington, Schoenholz and
Ganguli 2017). As there, the slopes are assumed to be free of the weights; the samples test that.
"""

import numpy as np
import sympy as sp
from scipy.stats import norm, ortho_group

from fcgp_sym import rmt

n, k, p, L, M = sp.symbols("n k p L M", positive=True)
z, s = sp.symbols("z s")
KINDS = "Gaussian", "orthogonal"


def gram(kind, depth):
    """``J J'`` on the k active units of the last layer. Its other eigenvalues are zero."""
    J = sp.Identity(n)
    for layer in range(depth):
        if kind == "Gaussian":
            J = rmt.gaussian(f"W{layer}", k, J.rows, variance=1 / k) * J
        else:
            J = sp.sqrt(n / k) * rmt.haar(f"W{layer}", n)[:k, : J.rows] * J
    return J * J.T


def derived(kind, depth):
    """z in terms of the moments' series ``M = sum(m_j / z^j)``, from the pencil's equations."""
    resolvent = (gram(kind, depth) - z * sp.Identity(k)).inv()
    (equation,) = rmt.eliminate({s: resolvent}, at={n: 7, k: 5, z: -1.3}).expr
    (solution,) = sp.solve(equation.lhs.subs(s, -(1 + M / p) / z).subs(k, p * n), z)
    return sp.factor(solution)


laws, variances = {}, {}
for kind in KINDS:
    # Each layer multiplies z(M) by one factor: Voiculescu's rule for the S-transform.
    one, two, three = (derived(kind, depth) for depth in (1, 2, 3))
    factor = sp.factor(two / one)
    assert sp.cancel(three / two - factor) == 0
    laws[kind] = one * factor ** (L - 1)
    # z = m_1 / M + m_2 / m_1 + O(M), and m_1 = 1.
    second = (sp.cancel(M * one) * factor ** (L - 1)).diff(M).subs(M, 0)
    variances[kind] = sp.factor(sp.simplify(second) - 1)
    print(f"\nFor {kind} weights and L layers, z(M) and the variance of the eigenvalues are\n")
    sp.pprint((laws[kind], variances[kind]))

WIDTH, rng = 300, np.random.default_rng(0)


def sample(kind, depth, activation, share):
    """The eigenvalues of ``J J'`` for a network whose preactivations keep the variance q."""
    if activation == "ReLU":
        q, low, high = 1, 0, np.inf
    else:
        q, low, high = norm.ppf((1 + share) / 2) ** -2, -1, 1
    square = norm(scale=q**0.5).expect(lambda h: np.clip(h, low, high) ** 2)
    bias = max(0, q - square / share) ** 0.5
    h, J = rng.normal(0, q**0.5, WIDTH), np.eye(WIDTH)
    for _ in range(depth):
        if kind == "Gaussian":
            W = rng.normal(size=(WIDTH, WIDTH)) / (share * WIDTH) ** 0.5
        else:
            W = ortho_group.rvs(WIDTH, random_state=rng) / share**0.5
        h = W @ np.clip(h, low, high) + rng.normal(0, bias, WIDTH)
        J = ((low < h) & (h < high))[:, None] * W @ J
    return np.linalg.eigvalsh(J @ J.T)


print(f"\nFour layers of hard tanh with p = 0.9, and five networks of width {WIDTH}.")
cuts = [0.01, 0.1, 0.5, 1, 2, 5]
print("The share of eigenvalues above     " + "".join(f"{cut:7g}" for cut in cuts))
for kind in KINDS:
    law = rmt.spectrum(gram(kind, 4), {n: 1000, k: 900})
    x = np.concatenate([sample(kind, 4, "hard tanh", 0.9) for _ in range(5)])
    theory = [0.9 * rmt.average(sp.Heaviside(z - cut), law) for cut in cuts]
    print(f"{kind + ' weights, derived':<35}" + "".join(f"{share:7.3f}" for share in theory))
    print(f"{kind + ' weights, sampled':<35}" + "".join(f"{np.mean(x > c):7.3f}" for c in cuts))

print(
    "\nAlong depth, with p = 1 - 1 / 4L for hard tanh. One network each, over its mean eigenvalue."
)
print("weights     activation  depth  variance  sampled   largest  sampled")
for kind, activation in [
    ("Gaussian", "hard tanh"),
    ("orthogonal", "ReLU"),
    ("orthogonal", "hard tanh"),
]:
    for depth in (2, 8, 32):
        at = {L: depth, p: 0.5 if activation == "ReLU" else 1 - 1 / (4 * depth)}
        # Above the spectrum M is positive, and z falls with it until it meets an edge or an atom.
        largest = sp.lambdify(M, laws[kind].subs(at))(np.geomspace(1e-3, 1e6, 2000)).min()
        x = sample(kind, depth, activation, at[p])
        x /= x.mean()
        print(
            f"{kind:<11} {activation:<11} {depth:5} {float(variances[kind].subs(at)):9.2f} "
            f"{x.var():8.2f} {largest:9.2f} {x.max():8.2f}"
        )
