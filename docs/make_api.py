"""Print api.md from the package's signatures and docstrings. `make api` saves it."""

import inspect
from collections.abc import Callable, Iterator
from functools import cached_property
from types import ModuleType
from typing import Any

import fcgp_sym as fc


def call(name: str, thing: Any) -> str:
    parameters = inspect.signature(thing).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def text(thing: Any) -> str:
    return (inspect.getdoc(thing) or "").replace("``", "`")


def summary(thing: Any) -> str:
    return " ".join(text(thing).partition("\n\n")[0].split())


def in_full(name: str, function: Any) -> str:
    prose, prompt, example = text(function).partition(">>> ")
    return f"### `{name}`\n\n{call(name, function)}\n\n{prose}```pycon\n{prompt}{example}\n```"


def members(cls: type) -> Iterator[str]:
    for name, member in vars(cls).items():
        if (name.startswith("_") and name != "__call__") or not member.__doc__:
            continue
        if inspect.isfunction(member):
            yield f"  - {call(name, member)}: {summary(member)}"
        elif isinstance(member, property | cached_property):
            yield f"  - `{name}`: {summary(member)}"


def in_brief(things: dict[str, Any]) -> Iterator[str]:
    for name, thing in things.items():
        called = not inspect.isclass(thing) or issubclass(thing, fc.Network | fc.Teacher)
        yield f"- {call(name, thing) if called else f'`{name}`'}: {summary(thing)}"
        yield from members(thing) if inspect.isclass(thing) else ()


def public(module: ModuleType, kind: Callable[[Any], bool]) -> dict[str, Any]:
    things = {name: getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in things.items() if kind(thing)}


def sections() -> Iterator[str]:
    yield "## Functions"
    for name, function in public(fc, inspect.isfunction).items():
        yield in_full(f"fc.{name}", function)
    yield "## Classes"
    yield "\n".join(in_brief(public(fc, inspect.isclass)))
    for name, module in public(fc, inspect.ismodule).items():
        yield f"## `fc.{name}`"
        yield "\n".join(in_brief(public(module, callable)))


print(
    "# API reference",
    "The top-level functions are here in full. Every other public name has its summary, and\n"
    "`help` gives the rest, as in `help(fc.ek.solve)`. `noise` is always a variance. `dps=None`\n"
    "gives floats, and `dps=50` mpmath numbers that are right to 50 digits. The examples import\n"
    "`fcgp_sym as fc`, `numpy as np` and `sympy as sp`. `make api` writes this page.",
    *sections(),
    sep="\n\n",
)
