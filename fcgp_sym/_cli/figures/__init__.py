"""Both papers' figures, drawn by the package's own solvers, samplers and plots."""

import importlib
import multiprocessing
import os
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..._base.checks import choice
from ..._base.extras import require
from ..._base.futures import gather
from ..._base.threads import one_blas_thread

_PAPERS = ("naveh_ringel", "adlam_pennington", "manual")


def render(
    directory: str | os.PathLike[str], *, quick: bool = False, only: Iterable[str] | None = None
) -> list[Path]:
    """Save each figure as ``<directory>/<name>.png``, and return the paths.

    ``quick`` draws tiny versions, and ``only`` names the figures that are wanted. Each paper gets
    a process of its own, because its figures share their samples.
    """
    require("matplotlib", "plot")
    papers = {name: paper for paper in _PAPERS for name in _figures(paper)}
    wanted = papers if only is None else [only] if isinstance(only, str) else only
    directory = Path(directory)
    paths = {choice("only", name, papers): directory / f"{name}.png" for name in wanted}
    directory.mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = {paper: stack.enter_context(ProcessPoolExecutor(1, context)) for paper in _PAPERS}
        futures = [
            pools[papers[name]].submit(_save, papers[name], name, quick, path)
            for name, path in paths.items()
        ]
        gather(futures, desc="figures", unit="figure")
    return list(paths.values())


def _figures(paper: str) -> dict[str, Any]:
    return importlib.import_module(f".{paper}", __name__).FIGURES


def _save(paper: str, name: str, quick: bool, path: Path) -> None:
    os.environ["TQDM_DISABLE"] = "1"  # the workers' bars would overwrite each other
    with one_blas_thread():
        _figures(paper)[name](quick).savefig(path, dpi=100)
