"""Formulas in a terminal and in LaTeX: broken to fit, and still the same formula."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import sympy as sp
from tex import pdflatex

import fcgp_sym as fc
from fcgp_sym._base.display import factors, terms
from fcgp_sym._base.latex import latex
from fcgp_sym._base.layout import fitted
from fcgp_sym.derive._core.derivation import Step, equation

x, y, i = sp.symbols("x y i")
many = sp.symbols("coefficient_:40")
long_sum = sum((-1) ** k * c * x**k for k, c in enumerate(many))
repeated = sp.log(1 + sum(many[:4]))
WIDE = {
    "sum": long_sum,
    "fraction": long_sum / (1 - long_sum.subs(x, y)),
    "function": x * sp.exp(-(long_sum**2)),
    "product": sp.prod(many),
    "summand": y * sp.Sum(long_sum.subs(x, i), (i, 1, 1)),
    "repeats": sum(repeated**k * y**k for k in range(1, 7)),
    "cases": sp.Piecewise((long_sum, x > 0), (1, True)),
}


def shown(*formulas, text="Text:", **options):
    return fc.Derivation("Title", None, [Step(text, formulas, **options)])


def joined(rows):
    pieces = [piece for row in rows for piece in row]
    if len(pieces) == 1:
        return pieces[0][1].args
    return pieces[0][1], sum(-part if sign == "-" else part for sign, part in pieces[1:])


def length(sign, part):
    return len(f"{sign} {part}")


@pytest.mark.parametrize("name", WIDE)
def test_a_broken_formula_adds_up_to_the_whole(name):
    rows, _, below = fitted(equation("f", WIDE[name]), length, 70, name_repeats=True)
    assert all(
        sum(length(*piece) for piece in row) <= 70 for part in (rows, *below) for row in part
    )
    whole, definitions = joined(rows)[1], dict(map(joined, below))
    for _ in definitions:
        whole = whole.xreplace(definitions)
    point = {symbol: sp.Rational(k + 1, 97) for k, symbol in enumerate([x, y, *many])}
    assert abs((whole.xreplace(point) / WIDE[name].xreplace(point)).doit().n(30) - 1) < 1e-25


@pytest.mark.parametrize("name", WIDE)
def test_no_symbol_is_cut_in_a_terminal(name):
    finding = fc.audit.Finding("claim", True, "", WIDE[name], sp.S.One, 0, "", (), None, "")
    names = {symbol.name for symbol in WIDE[name].free_symbols & {*many}}
    for text in (str(shown(WIDE[name])), repr(finding)):
        assert max(map(len, text.splitlines())) <= 100
        shortened = "the first 3 of" in text
        assert {*re.findall(r"coefficient_\d+", text)} == names or shortened


def test_a_repeated_part_is_named_once():
    source = shown(WIDE["repeats"]).latex()
    assert source.count(r"\log") == 1
    assert source.count(r"\Xi_{1}") == 7


def test_a_wide_matrix_is_given_by_its_entries():
    text = str(shown(sp.ImmutableMatrix(sp.diag(*many[:12]))))
    assert max(map(len, text.splitlines())) <= 100
    assert re.findall(r"\[(\d+), \1\] = coefficient_(\d+)", text) == [
        (f"{k + 1}", f"{k}") for k in range(12)
    ]


def test_terms_keep_their_order():
    written = terms(y, factors(-1, terms(y, -1), x), 2)
    assert latex(written) == r"y - \left(y - 1\right) x + 2"
    assert "y - (y - 1)*x + 2" in str(shown(written)).replace("\N{DOT OPERATOR}", "*")
    assert sp.expand(written.doit()) == y - x * y + x + 2


HUGE = sp.Integer(7) ** 6000  # Python refuses to write out so many digits
LONG = sp.Rational(10**20 // 7, 10**20)
A = sp.MatrixSymbol("A", 2, 2)


@pytest.mark.parametrize(
    ("number", "digits"),
    [(HUGE, f"{HUGE.n(10)}"[:11]), (-1 / HUGE, f"{(1 / HUGE).n(10)}"[:11]), (LONG, "0.1428571429")],
    ids=["huge", "tiny", "long"],
)
def test_long_numbers_print_rounded_wherever_they_stand(number, digits):
    places = [number, x + number, y - number * x / y, x**number, number**x, sp.Max(x, number * y)]
    places += [sp.exp(number * x), sp.Sum(number * i, (i, 1, y)), number * A + A**2]
    places += [sp.ImmutableMatrix([[number, x]]), terms(y, factors(number, x)), x > number]
    places += [sp.Piecewise((number, x > 0), (1, True)), number * long_sum]
    for formula in places:
        derivation = shown(formula)
        finding = fc.audit.Finding("claim", True, "", formula, sp.S.One, 0, "", (), None, "")
        for text in (str(derivation), derivation.latex(), repr(finding)):
            assert digits in text
            assert not re.search(r"\d{13}", text)


def test_short_numbers_and_digits_that_were_asked_for_stay():
    assert latex(x * 999_999_999_999 / 2) == r"\frac{999999999999 x}{2}"
    assert latex(sp.pi.n(30)) == "3.14159265358979323846264338328"


def test_a_wide_networks_derivation_has_no_long_numbers():
    derivation = fc.derive.scale_mixture(fc.MLP(784, (4096,), activation="relu"))
    assert not re.search(r"\d{13}", str(derivation) + derivation.latex())


def test_a_network_and_its_sentences_have_no_long_numbers():
    leaky = sp.Max(x, LONG * x)
    net = fc.FCN(3, 12, activation=leaky, var_a=LONG)
    diagrams = fc.derive.cumulant(fc.LinearCNN(var_a=LONG), 4).diagrams
    things = [net, net._repr_latex_(), net.layers, diagrams, fc.derive.edge_of_chaos(leaky)]
    assert not re.search(r"\d{13}", str(things))


def test_an_assumed_step_says_so():
    derivation = shown(x, assumed="Euler")
    assert "[Assumed: Euler] Text:" in str(derivation)
    assert all("Assumed: Euler" in derivation.latex(document=whole) for whole in (False, True))
    assert "Assumed" not in str(shown(x)) + shown(x).latex()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sigma_w", r"\sigma_{w}"),
        (r"\sigma_{w}", r"\sigma_{w}"),
        ("n_train", r"n_{\mathrm{train}}"),
        ("teacher_norm", r"\mathrm{teacher\_norm}"),
        ("local", r"\mathrm{local}"),
        ("my width", r"{\text{my width}}"),
    ],
)
def test_names(name, expected):
    assert latex(sp.Symbol(name)) == expected


def test_a_coefficient_stands_before_its_sum():
    j, N = sp.symbols("j N")
    total = -x * sp.Sum(i + j, (j, 0, N - 1), (i, 0, N - 1)) / N
    assert latex(total) == r"- \frac{x}{N} \sum_{j,i<N} \left(i + j\right)"


def test_odd_names_and_wide_formulas_compile_and_read_as_typed(tmp_path):
    names = [
        "50%",
        "R&D",
        "a#b",
        "x_",
        "a^b^c",
        "a_b_c",
        r"\relax",
        "}{",
        "$",
        "~",
        "\u03b1\u00e9\u4e2d",
        "w" * 90,
    ]
    symbols = [*map(sp.Symbol, names)]
    tensors = [sp.IndexedBase(n)[i] ** 2 * sp.Function(n)(x) for n in names[:-1]]
    matrices = [sp.MatrixSymbol(n, 2, 2).T for n in names[:-1]]
    text = "If a<b, c>d or |e| is 5% of x^2 & {f}:"
    formulas = [*(s**2 for s in symbols), *tensors, *matrices, *WIDE.values()]
    derivation = shown(*formulas, sp.ImmutableMatrix(sp.diag(*many[:12])), text=text)
    block = f"\\[{shown(*symbols[:-1], text=text).latex()}\\]\\end{{document}}"
    shrunk = pdflatex(tmp_path, derivation.latex(document=True).replace(r"\end{document}", block))
    assert len(shrunk) == 1  # the name of 90 letters
    if shutil.which("pdftotext"):
        command = ["pdftotext", tmp_path / "main.pdf", "-"]
        read = "".join(subprocess.run(command, capture_output=True, text=True).stdout.split())
        assert read.count("Ifa<b,c>dor|e|is5%") == 2
        assert all(name in read for name in ("50%", "R&D", "a#b", r"\relax"))


def test_printing_to_an_ascii_stream():
    code = "import fcgp_sym as fc; print(fc.derive.cgf(fc.LinearCNN()), fc.audit.run('B.5'))"
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, env=environment)
    assert run.returncode == 0, run.stderr
    assert b"Sigma(mu=1..n)" in run.stdout
