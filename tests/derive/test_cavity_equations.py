"""The cavity's equations, on channels that are Gaussian: there they must be exact."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from scipy.stats import multivariate_normal

import fcgp_sym as fc
from fcgp_sym._codegen.scalar import matrix_function
from fcgp_sym._methods.cavity.equations import equations

inv, rng = np.linalg.inv, np.random.default_rng(0)


def covariance(n):
    root = rng.normal(size=(n, 2 * n))
    return root @ root.T / n


def test_gaussian_channels_meet_the_equations():
    """Five channels N(mu, S) and leaders N(0, L), on three training points and two new ones."""
    eq, C, t, x = equations(), 5, slice(3), slice(3, 5)
    S, L, N = covariance(5), covariance(5), covariance(3)
    mu, y = rng.normal(size=(5, 1)), rng.normal(size=(3, 1))
    K = C * S + L
    G = inv(N + K[t, t])
    u = G @ (y - C * mu[t])
    m, lead = mu + S[:, t] @ u, L[:, t] @ u
    Sigma, Sigma_L = (P - P[:, t] @ G @ P[t] for P in (S, L))

    sigma, V = scipy.linalg.eigh(Sigma[t, t], N + L[t, t])
    d = eq.cavity(C=C, sigma=sigma)
    D = V * d @ V.T
    assert pytest.approx(inv(N + K[t, t] - S[t, t])) == D
    assert V * eq.site(sigma=sigma, d=d) @ V.T == pytest.approx(V @ V.T @ S[t, t] @ V @ V.T)
    A, exact = covariance(3), D @ (y - (C - 1) * mu[t])
    R = eq.of_mean(C=C, N=N, D=D)
    b = eq.bulk_field(R=R, A=A, N=N, m_0=m[t] - A @ exact, l=lead[t], y=y)
    assert b == pytest.approx(exact)
    assert eq.source(b=b, D=D, m=m[t]) == pytest.approx(u)
    assert eq.misfit(C=C, N=N, l=lead[t], m=m[t], u=u, y=y) == pytest.approx(0 * y, abs=1e-12)
    assert eq.centre(m=m[t], S=S[t, t], u=u) == pytest.approx(mu[t])
    D_L = eq.lead_precision(K=C * S[t, t], N=N)
    b_L = eq.lead_field(C=C, D_L=D_L, mu=mu[t], y=y)
    assert np.linalg.solve(inv(L[t, t]) + D_L, b_L) == pytest.approx(lead[t])

    known = {"Sigma": Sigma[t, t], "Sigma_x": Sigma[x, t], "Sigma_xx": Sigma[x, x], "D": D}
    S_x = eq.S_x(**known)
    assert S_x == pytest.approx(S[x, t])
    assert eq.S_xx(S_x=S_x, **known) == pytest.approx(S[x, x])
    known = {"L_x": Sigma_L[x, t], "L_xx": Sigma_L[x, x], "Sigma_L": Sigma_L[t, t]}
    beta = eq.beta(K_x=C * S_x, K=C * S[t, t], N=N)
    found = eq.covariance(beta=beta, K_x=C * S_x, K_xx=C * S[x, x], **known)
    assert found == pytest.approx(K[x, x] - K[x, t] @ G @ K[t, x])
    # Noise in the bulk's mean that follows the training points is cancelled.
    noise = S[:, t] @ rng.normal(size=(3, 1))
    off = {"m": m[t] + noise[t], "u": u + inv(S[t, t]) @ noise[t], "l": lead[t]}
    mean = eq.mean(beta=beta, m_x=lead[x] + C * (m + noise)[x], C=C, N=N, y=y, **off)
    assert mean == pytest.approx(lead[x] + C * m[x])

    def log_mean_weight(mean, spread, b, D):
        centre = inv(D) @ b
        density = multivariate_normal(mean.ravel(), spread + inv(D)).logpdf(centre.ravel())
        return density - multivariate_normal(centre.ravel(), inv(D)).logpdf(np.zeros(3))

    assert eq.G(b=b, D=D, m=m[t], u=u, S=S[t, t]) == pytest.approx(
        log_mean_weight(mu[t], S[t, t], b, D)
    )
    total = eq.G_0(n=3, D_L=D_L, C=C, mu=mu[t], y=y) + log_mean_weight(0 * y, L[t, t], b_L, D_L)
    assert total == pytest.approx(multivariate_normal(C * mu[t, 0], inv(G)).logpdf(y.ravel()))


def test_the_readout_against_quadrature():
    eq, H, D, b = equations(), rng.normal(size=(2, 3)), covariance(3) / 4, rng.normal(size=(3, 1))
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    g = grid @ H
    p = np.outer(weights, weights).ravel() / (2 * np.pi)
    p *= np.exp((g @ b).ravel() - np.vecdot(g @ D, g) / 2)
    tau = eq.tau(H=H, J=H @ D)
    a = eq.a(tau=tau, H=H, b=b)
    assert eq.L(tau=tau, a=a, H=H, b=b) == pytest.approx(np.log(p.sum()))
    assert a.ravel() == pytest.approx(p @ grid / p.sum())
    assert eq.Q(a=a, tau=tau) == pytest.approx(grid.T * p @ grid / p.sum())


def test_the_derivation_prints_its_channel_and_what_it_assumes():
    derivation = fc.derive.cavity_equations(fc.CNN(activation="tanh", var_b=1))
    text = " ".join(str(derivation).split())
    assert "add its covariance to the noise's" in text
    assert "[Assumed: expectation propagation" in text
    assert "[Assumed: an ansatz" in text
    assert "tanh" in derivation.latex()
    assert str(pickle.loads(pickle.dumps(derivation))) == str(derivation)
    assert "column a of ones" in " ".join(
        str(fc.derive.cavity_equations(fc.QuadraticFCN())).split()
    )
    assert "share weights" in str(fc.derive.cavity_equations(fc.MLP(3, (4, 4), activation="tanh")))
    with pytest.raises(ValueError, match="not continuous"):
        fc.derive.cavity_equations(fc.FCN(activation=sp.sign))


@pytest.mark.parametrize("size", [1, 3])
def test_matrix_functions_take_stacks(size):
    A, B = (sp.MatrixSymbol(name, size, size) for name in "AB")
    c = sp.Symbol("c")
    values = rng.normal(size=(4, size, size)), rng.normal(size=(size, size))
    found = matrix_function(c * (2 * sp.Identity(size) + A * A.T).I * B - 3 * A.T)
    for one, result in zip(values[0], found(A=values[0], B=values[1], c=0.5), strict=True):
        expected = 0.5 * inv(2 * np.eye(size) + one @ one.T) @ values[1] - 3 * one.T
        assert result == pytest.approx(expected)
