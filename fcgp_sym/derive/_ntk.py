"""The theory of NTK regression in high dimensions, from the kernel to the learning curves."""

from .._checks import choice
from .._derivation import Derivation, Step
from . import _ntk_limits as limits
from ._ntk_errors import gcv_identity, training_error
from ._ntk_kernel import equations

RESULTS = {
    "equations": equations,
    "training_error": training_error,
    "test_error": gcv_identity,
    "large_width": limits.large_width,
    "small_width": limits.small_width,
    "large_dataset": limits.large_dataset,
    "first_layer": limits.first_layer,
    "second_layer": limits.second_layer,
    "learning_curve": limits.learning_curve,
}


def ntk(result: str | None = None) -> Derivation:
    """Derive the theory of Adlam and Pennington (2020), or one named result of it.

    The names are "equations", "training_error", "test_error", the limits "large_width",
    "small_width", "large_dataset", "first_layer" and "second_layer", and "learning_curve". The
    whole theory has the last of these as its ``expr``.
    """
    if result is not None:
        return RESULTS[choice("result", result, RESULTS)]()
    parts = [derive() for derive in RESULTS.values()]
    steps: list[Step] = []
    for number, part in enumerate(parts, start=1):
        said = {limits.odds()}.intersection(steps)
        steps += [Step(f"{number}. {part.title}"), *(s for s in part.steps if s not in said)]
    return Derivation("NTK regression in high dimensions", parts[-1].expr, steps)
