"""The command ``fcgp-sym``. SymPy loads only once a command runs, so that help is instant."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import fcgp_sym as fc


def _linear_cnn() -> list[Any]:
    net, derive = fc.LinearCNN(), fc.derive
    series = [derive.pairings(net, 4), *(derive.cumulant(net, r) for r in (2, 4, 6))]
    theory = (derive.cgf, derive.target_shift, derive.ek_equations, derive.weight_covariance)
    return [*series, *(step(net) for step in theory), derive.critical_channels(net)]


def _quadratic_fcn() -> list[Any]:
    net, derive = fc.QuadraticFCN(), fc.derive
    series = [derive.pairings(net, 3), *(derive.cumulant(net, r) for r in (1, 2, 3, 4))]
    ek: Any = derive.ek_equations(net)
    return [*series, derive.cgf(net), derive.target_shift(net), ek, ek.asymptotics]


def _truncated(net: Any) -> list[Any]:
    return [
        fc.derive.cumulant(net, 2),
        fc.derive.cumulant(net, 4),
        fc.derive.target_shift(net, order=4),
    ]


MODELS: dict[str, Callable[[], list[Any]]] = {
    "linear-cnn": _linear_cnn,
    "quadratic-fcn": _quadratic_fcn,
    "deep-linear-fcn": lambda: _truncated(fc.DeepLinearFCN()),
    "deep-linear-cnn": lambda: _truncated(fc.DeepLinearCNN()),
    "quadratic-cnn": lambda: _truncated(fc.CNN(activation="quadratic")),
    "ntk": lambda: [fc.derive.ntk()],
}


def _show(result: Any, latex: bool) -> None:
    print(f"\\[\n{result.latex()}\n\\]" if latex else result, end="\n\n", flush=True)


def _derive(options: argparse.Namespace) -> None:
    shown: list[Any] = []
    for derivation in MODELS[options.model]():
        steps = [step for step in derivation.steps if step not in shown]
        shown += steps
        _show(fc.Derivation(derivation.title, None, steps), options.latex)


def _audit(options: argparse.Namespace) -> None:
    _show(fc.audit.run(*options.equations), options.latex)


def _figures(options: argparse.Namespace) -> None:
    from .figures import render

    print(*render(options.directory, quick=options.quick, only=options.only), sep="\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fcgp-sym", description="Derive and check the theory of finite neural networks."
    )
    commands = parser.add_subparsers(required=True, dest="command")
    derive = commands.add_parser("derive", help="print a model's derivation, step by step")
    derive.add_argument("model", choices=MODELS, metavar="MODEL", help=", ".join(MODELS))
    derive.set_defaults(run=_derive)
    audit = commands.add_parser("audit", help="check the printed equations of Naveh & Ringel")
    audit.add_argument("equations", nargs="*", metavar="EQUATION", help="such as 17 or F.29")
    audit.set_defaults(run=_audit)
    for command in (derive, audit):
        command.add_argument("--latex", action="store_true", help="print LaTeX (needs amsmath)")
    figures = commands.add_parser("figures", help="draw both papers' figures (needs Matplotlib)")
    figures.add_argument("directory", nargs="?", default="figures", help="default: figures")
    figures.add_argument("--quick", action="store_true", help="draw tiny versions in seconds")
    figures.add_argument("--only", nargs="+", metavar="NAME", help="draw only these")
    figures.set_defaults(run=_figures)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        raise SystemExit(141) from None
    except (ValueError, ImportError, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
