"""What cannot be imported is refused with its cause."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_models import Model, built, step

import fcgp_sym as fc


def through_a_view(h):
    h[:, :2].relu_()
    return h


def counting(m, h):
    m.calls += 1
    return h * m.calls


def without_gradient(h):
    with torch.no_grad():
        size = h * h
    return h * size


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, h: h.clone())
    backward = staticmethod(lambda _, slope: -slope)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (nn.MaxPool1d(2), r"aten.max_pool1d in its module '1' \(MaxPool1d\)"),
        (nn.Sequential(nn.Tanh(), nn.GroupNorm(2, 4)), r"group_norm in its module '1.1' \(GroupN"),
        (step(lambda h: h.cumsum(1)), "aten.cumsum in its module '1'"),
        (step(lambda h: h.max(1)[0]), "aten.max in"),
        (step(lambda h: h * h.detach()), "aten.detach"),
        (step(Reversal.apply), "Reversal, a torch.autograd.Function"),
        (step(lambda h: h.clamp(-h.abs(), h * h)), "aten.clamp.*a tensor where"),
        (step(without_gradient), "set_grad_enabled"),
        (step(lambda h: h.long() * h), "type torch.int64"),
        (step(lambda h: torch.div(h, 2, rounding_mode="floor")), "aten.div.Tensor_mode"),
        (step(lambda h: h + torch.randn(4)), "aten.randn.*random"),
        (step(lambda h: h + torch.randn_like(h)), "aten.randn_like"),
        (nn.Dropout(0.5), r"aten.dropout in its module '1'.*model.eval\(\)"),
        (nn.BatchNorm1d(4), r"module '1' \(BatchNorm1d\).*model.eval\(\)"),
        (nn.BatchNorm1d(4, track_running_stats=False).eval(), "no running statistics"),
        (step(lambda h: h - h.mean(0)), "aten.mean.*mixes the points"),
        (step(lambda h: h - h[0]), "aten.select.*mixes the points"),
        (step(lambda h: h @ h.T @ h), "mixes the points"),
        (step(lambda h: h.reshape(4, -1).T), "mixes the points"),
        (step(lambda h: h * torch.arange(len(h))[:, None]), "mixes the points"),
        (step(lambda h: h / len(h)), "size of its batch"),
        (step(through_a_view), "relu_.*another view"),
        (Model(counting, calls=torch.zeros(())), "changes '1.calls' at each call"),
        (step(lambda h: (h, h)), "one tensor"),
        (step(lambda h: h.T), "one row for each"),
        (step(lambda h: h if h.sum() > 0 else -h), "may not branch"),
        (step(lambda h: F.pad(h, (1, 1), value=np.nan)), "not finite"),
    ],
)
def test_a_layer(layer, words):
    with pytest.raises(ValueError, match=words):
        fc.from_torch(nn.Sequential(nn.Linear(3, 4), layer), (3,))


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((torch.tanh, 3), {}, "must be a torch.nn.Module"),
        ((nn.Tanh(), 3), {}, "no parameters"),
        ((nn.Linear(3, 1), (4,)), {}, "that of one point"),
        ((nn.Linear(3, 1), (-1, 3)), {}, "each size in input_shape"),
        ((nn.Linear(3, 1), 3), {"var_w": -1}, "var_w"),
        ((nn.LayerNorm(3), 3), {}, "no weights"),
        ((nn.Linear(3, 1, device="meta"), 3), {}, "meta device"),
        ((nn.LazyLinear(1), 3), {}, "lazy"),
        (
            (Model(lambda m, x: m.a(x).sort()[0], a=nn.Linear(3, 2)), 3),
            {},
            r"sort in its own forward \(Model\)",
        ),
    ],
)
def test_arguments(arguments, options, words):
    with pytest.raises(ValueError, match=words):
        fc.from_torch(*arguments, **options)


def test_a_constant_that_has_changed_since():
    model, shape = built("norms")
    net, X = fc.from_torch(model, shape), np.ones((1, *shape))
    model[3].num_batches_tracked += 1
    before = net(X, model.state_dict())
    model[3].running_mean += 1
    with pytest.raises(ValueError, match=r"'3.running_mean'\] has changed since the import"):
        net(X, model.state_dict())
    assert net(X, dict(model.named_parameters())) == before
