"""The theory of NTK regression in high dimensions, from the kernel to the learning curves."""

from ..._base.checks import choice
from .._core.derivation import Derivation, Step
from . import limits as limits
from .errors import gcv_identity, training_error
from .flow import gradient_flow
from .kernel import equations

RESULTS = {
    "equations": equations,
    "training_error": training_error,
    "test_error": gcv_identity,
    "gradient_flow": gradient_flow,
    "large_width": limits.large_width,
    "small_width": limits.small_width,
    "large_dataset": limits.large_dataset,
    "second_layer_floor": limits.second_layer_floor,
    "first_layer": limits.first_layer,
    "second_layer": limits.second_layer,
    "learning_curve": limits.learning_curve,
}


def ntk(result: str | None = None) -> Derivation:
    """Derive the theory of Adlam and Pennington (2020), or one named result of it.

    - "equations": two polynomial equations for ``tau_1`` and ``tau_2``.
    - "training_error", and "test_error": the GCV identity (their Eq. 27).
    - "gradient_flow": both errors at a finite time, as a sum over pairs of complex ridges.
    - The test error at "large_width" (Eq. 28), at "small_width" (Eq. 31), for a "large_dataset"
      with s > 0, and its "second_layer_floor" with s = 0.
    - The ridgeless test error of the "first_layer" and of the "second_layer" kernel.
    - "learning_curve": the test error at large width, to second order in phi (Eq. 30). The whole
      theory has this as its ``expr``.

    The symbols ``gamma`` and ``s`` are ``ridge`` and ``var_w2`` of ``ntk.errors``, and ``nu`` is 0
    for a centred network and 1 otherwise. ``noise`` is the variance of the noise on the labels.

    The kernel's Gaussian equivalent and the pencil's fixed point are cited, and print as assumed.
    So is the GCV identity between two ridges, for the flow. A lambdified limit refuses values
    outside its ``conditions``.
    """
    if result is not None:
        return RESULTS[choice("result", result, RESULTS)]()
    parts = [derive() for derive in RESULTS.values()]
    steps: list[Step] = []
    for number, part in enumerate(parts, start=1):
        said = set(limits.preliminaries()).intersection(steps)
        steps += [Step(f"{number}. {part.title}"), *(s for s in part.steps if s not in said)]
    title, last = "NTK regression in high dimensions", parts[-1]
    return Derivation(title, last.expr, steps, conditions=last.conditions)
