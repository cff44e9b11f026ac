"""The command ``fcgp-sym``. SymPy loads only once a command runs, so that help is instant."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import fcgp_sym as fc

from .derive import MODELS as NETWORKS
from .derive import THEORIES, TOPICS, derivations

MODELS = [*NETWORKS, *THEORIES]


def _show(results: Iterable[Any], options: argparse.Namespace) -> None:
    from .._base.latex import PACKAGES, paragraphs, typeset

    if options.document:
        print(typeset([item for result in results for item in result._items()], True), end="")
        return
    for number, result in enumerate(results):
        if options.latex and not number:
            print(f"% Needs {PACKAGES}. Add --document for a whole file.")
        print(paragraphs(result._items()) if options.latex else result, end="\n\n", flush=True)


def _each_step_once(found: Iterable[Any]) -> Iterator[Any]:
    shown: list[Any] = []
    for derivation in found:
        steps = [step for step in derivation.steps if step not in shown]
        shown += steps
        yield fc.Derivation(derivation.title, None, steps)


def _derive(options: argparse.Namespace) -> None:
    _show(_each_step_once(derivations(options.model, options.only, options.order)), options)


def _audit(options: argparse.Namespace) -> None:
    _show([fc.audit.run(*options.equations)], options)


def _figures(options: argparse.Namespace) -> None:
    from .figures import render

    print(*render(options.directory, quick=options.quick, only=options.only), sep="\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fcgp-sym", description="Derive and check the theory of finite neural networks."
    )
    commands = parser.add_subparsers(required=True, dest="command")
    derive = commands.add_parser("derive", help="print a model's derivation, step by step")
    derive.add_argument(
        "model",
        metavar="MODEL",
        help=f"FILE.py:NAME, which runs that file for its network NAME; or {', '.join(MODELS)}",
    )
    derive.add_argument(
        "--only",
        nargs="+",
        choices=TOPICS,
        metavar="TOPIC",
        help=f"derive these: {', '.join(TOPICS)}",
    )
    derive.add_argument("--order", type=int, help="the highest order of the cumulants")
    derive.set_defaults(run=_derive)
    audit = commands.add_parser("audit", help="check the printed equations of Naveh & Ringel")
    audit.add_argument("equations", nargs="*", metavar="EQUATION", help="such as 17 or F.29")
    audit.set_defaults(run=_audit)
    for command in (derive, audit):
        command.add_argument(
            "--latex", action="store_true", help="print LaTeX (needs amsmath and amssymb)"
        )
        command.add_argument(
            "--document", action="store_true", help="print LaTeX as a whole file for pdflatex"
        )
    figures = commands.add_parser("figures", help="draw both papers' figures (needs Matplotlib)")
    figures.add_argument("directory", nargs="?", default="figures", help="default: figures")
    figures.add_argument(
        "--quick", action="store_true", help="draw tiny versions in seconds, as NAME-quick.png"
    )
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
