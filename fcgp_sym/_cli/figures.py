"""``fcgp-sym figures``: draw the figures into a folder."""

import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .._base.checks import choice
from .._base.extras import require
from .._base.files import replaceable, writing
from .._base.futures import gather
from .._base.threads import one_blas_thread


def render(
    directory: str | os.PathLike[str], *, quick: bool = False, only: Iterable[str] | None = None
) -> list[Path]:
    """Save each figure as ``<directory>/<name>.png``, and return the paths.

    ``quick`` draws tiny versions, as ``<name>-quick.png``, and ``only`` names the figures that are
    wanted. Each paper gets a process of its own, because its figures share their samples.
    """
    require("matplotlib", "plot")
    from .._papers.figures import adlam_pennington, manual, naveh_ringel

    papers = (naveh_ringel, adlam_pennington, manual)
    source = {name: paper for paper in papers for name in paper.FIGURES}
    directory, ending = Path(directory), "-quick.png" if quick else ".png"
    paths = {choice("only", name, source): directory / (name + ending) for name in only or source}
    directory.mkdir(parents=True, exist_ok=True)
    for path in paths.values():
        replaceable(path)  # before minutes of drawing

    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = {paper: stack.enter_context(ProcessPoolExecutor(1, context)) for paper in papers}
        futures = [
            pools[source[name]].submit(_save, source[name].FIGURES[name], quick, path)
            for name, path in paths.items()
        ]
        gather(futures, desc="figures", unit="figure")
    return list(paths.values())


def _save(draw: Callable[[bool], Any], quick: bool, path: Path) -> None:
    os.environ["TQDM_DISABLE"] = "1"  # the workers' bars would overwrite each other
    with one_blas_thread():
        figure = draw(quick)
    with writing(path) as file:
        figure.savefig(file, format="png", dpi=100)
