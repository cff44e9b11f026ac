"""What an exported graph leaves out, and only a run of the model shows."""

import torch
from torch.autograd.function import BackwardCFunction


def _own_backward(output: torch.Tensor) -> str | None:
    """The name of a ``torch.autograd.Function`` behind an output."""
    seen, waiting = set(), [output.grad_fn]
    while waiting:
        if isinstance(node := waiting.pop(), BackwardCFunction):
            return node.name().removesuffix("Backward")
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
    return None


def require_faithful_graph(model: torch.nn.Module, points: torch.Tensor) -> None:
    """The graph has no backward pass, and holds the batch's size as a plain number."""
    learns = any(tensor.requires_grad for tensor in model.parameters())
    with torch.set_grad_enabled(learns), torch.compiler.set_stance("force_eager"):
        few, many = (model(points[:count].clone())[:2] for count in (2, 4))
    if name := _own_backward(few):
        raise ValueError(
            f"model uses {name}, a torch.autograd.Function with a backward of its own, and a "
            "formula has only its true gradient. Write that step in plain operators."
        )
    loose = torch.finfo(few.dtype).eps ** 0.25  # rounding may depend on the size, but not so much
    if (few - many).nan_to_num().abs().max() > loose * few.nan_to_num().abs().max():
        raise ValueError(
            "model's output at a point depends on the size of its batch, as x / x.shape[0] would. "
            "A network is a function of one point."
        )
