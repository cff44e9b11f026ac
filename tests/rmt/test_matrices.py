"""The matrices that expressions are built from."""

import pickle

import pytest
import sympy as sp

from fcgp_sym import rmt
from fcgp_sym._storage.formulas import FormulaWriter, read_formulas

n = sp.Symbol("n", positive=True)
REAL = [rmt.gaussian("X", n, 3), rmt.haar("O", n), rmt.covariance("S", n, [1, 2])]
COMPLEX = [rmt.gaussian("Z", n, 3, variance=2, field="complex"), rmt.haar("U", n, field="complex")]


@pytest.mark.parametrize("X", REAL, ids=str)
def test_a_real_matrix_is_its_own_conjugate(X):
    assert X.adjoint() == X.H == X.T
    assert X.conjugate() == X.T.adjoint() == X


@pytest.mark.parametrize("Z", COMPLEX, ids=str)
def test_a_complex_matrix_has_four_forms(Z):
    assert len({Z, Z.T, Z.H, Z.conjugate()}) == 4
    assert Z.H.adjoint() == Z.conjugate().conjugate() == Z
    assert Z.H.T == Z.T.adjoint() == Z.conjugate()


@pytest.mark.parametrize("X", REAL + COMPLEX, ids=str)
def test_a_matrix_keeps_its_kind(X):
    writer = FormulaWriter()
    writer.add(product := X * X.H)
    assert read_formulas(writer.rows)[-1] == pickle.loads(pickle.dumps(product)) == product
    assert type(X.subs(n, 4)) is type(X)


def test_a_complex_profile():
    blocks = rmt.gaussian("P", [1, 2], [3], variance=[[1], [2]], field="complex").blocks
    assert [(block.field, block.variance) for block in blocks] == [("complex", 1), ("complex", 2)]


def test_an_unknown_field():
    with pytest.raises(ValueError, match="field must be"):
        rmt.haar("U", n, field="quaternion")
