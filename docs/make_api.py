"""Print api.md from the package's signatures and docstrings. `make api` saves it."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from types import ModuleType
from typing import Any

import fcgp_sym as fc


def entry(level: int, name: str, thing: Any, *, called: bool) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if called:
        parameters = inspect.signature(thing).parameters.values()
        bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
        yield f"`{name}{inspect.Signature(bare)}`"
    if text := inspect.getdoc(thing):
        yield text.replace("``", "`")


def members(cls: type) -> Iterator[str]:
    for name, member in vars(cls).items():
        method = inspect.isfunction(member)
        public = not name.startswith("_") or name == "__call__"
        if public and (method or isinstance(member, property | cached_property)) and member.__doc__:
            yield from entry(4, f"{cls.__name__}.{name}", member, called=method)


def section(prefix: str, module: ModuleType) -> Iterator[str]:
    yield f"## `{prefix}`"
    things = {name: getattr(module, name) for name in module.__all__}
    modules = {name: thing for name, thing in things.items() if inspect.ismodule(thing)}
    for name, thing in things.items():
        if name not in modules:
            called = not inspect.isclass(thing) or issubclass(thing, fc.Network)
            yield from entry(3, f"{prefix}.{name}", thing, called=called)
            yield from members(thing) if inspect.isclass(thing) else ()
    for name, inner in modules.items():
        yield from section(f"{prefix}.{name}", inner)


print(
    "# API reference",
    "After `import fcgp_sym as fc`. `noise` is always a variance. `dps=None` gives floats, and "
    "`dps=50`\ngives mpmath numbers that are right to 50 digits. `make api` writes this page from "
    "the docstrings.",
    *section("fc", fc),
    sep="\n\n",
)
