"""PyTorch models that between them use every operator that can be imported."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class Model(nn.Module):
    """``f(self, x)``, with modules, parameters and buffers by name."""

    def __init__(self, f, **parts):
        super().__init__()
        self.f = f
        for name, part in parts.items():
            is_buffer = isinstance(part, torch.Tensor) and not isinstance(part, nn.Parameter)
            self.register_buffer(name, part) if is_buffer else setattr(self, name, part)

    def forward(self, x):
        return self.f(self, x)


def step(f):
    return Model(lambda _, x: f(x))


def skip(*layers):
    return Model(lambda m, x: x + m.branch(x), branch=nn.Sequential(*layers))


def parameter(*shape):
    return nn.Parameter(torch.randn(shape))


def head(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(1))


def around(layer):
    return nn.Sequential(nn.Linear(3, 4), layer, nn.LazyLinear(1))


def self_attention(**options):
    attention = nn.MultiheadAttention(4, 2, batch_first=True)
    return Model(lambda m, x: m.mha(x, x, x, **options)[0], mha=attention)


def own_attention(m, x):
    n, T, d = x.shape
    q, k, v = (t.view(n, T, 2, d // 2).transpose(1, 2) for t in m.qkv(x + m.place).split(d, 2))
    scores = (q @ k.mT / math.sqrt(d // 2)).masked_fill(m.mask[:T, :T] == 0, -math.inf)
    return (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(n, T, d)


def in_place(m, x):
    h = F.relu(m.first(x), inplace=True)
    out = m.second(h)
    out += h
    total = torch.zeros_like(out)
    total -= out.tanh_()
    return total


def tied():
    first, second = nn.Linear(3, 3), nn.Linear(3, 3)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), first)


def shapes(m, x):
    a, b = m.first(x).chunk(2, -1)
    y = torch.stack([a, b.tanh()], 1).movedim(1, -1).unflatten(2, (2, 1))
    y = y.permute(0, 2, 1, 3, 4).reshape(-1, 3, 4)[:, 1:, ::2].narrow(1, -2, 2)
    first, second = y.unbind(1)
    return torch.cat([first * second, x[:, 0, -2:], m.token.expand(len(x), -1)], 1)


def own_norms(m, x):
    h = m.first(x)
    centred = (h - h.mean(-1, keepdim=True)) / (h.var(-1, False, keepdim=True) + 0.1).sqrt()
    rms = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
    return centred + rms * m.gain + F.normalize(h) - 1 / h.std(1)[:, None]


def spellings(m, x):
    token = m.token.repeat(x.shape[0], 1, 2)
    h = m.first(torch.concat([token, x], 1) + m.places(torch.arange(3)))
    h = torch.addcmul(torch.special.expit(h).negative(), h, h * torch.tensor([1.0, 2, -3e7]) / 1e7)
    inside = ((h > -1) & ~(h >= 1)) | (h < -3)
    return torch.where(inside, h.tan(), (2 + h.abs()).log2()) / torch.linalg.norm(h, dim=1)[:, None]


ACTIVATIONS = [
    *(nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.Mish()),
    *(nn.LeakyReLU(0.2), nn.ELU(0.7), nn.CELU(0.5), nn.SELU(), nn.PReLU(4), nn.GLU(), nn.ReLU6()),
    *(nn.Softplus(), nn.Softplus(2, 1), nn.Softsign(), nn.LogSigmoid(), nn.Tanhshrink()),
    *(nn.Hardtanh(-0.5, 2), nn.Hardsigmoid(), nn.Hardswish(), nn.Hardshrink(), nn.Softshrink()),
    *(nn.Threshold(0.1, 2), nn.Softmax(1), nn.LogSoftmax(1), nn.Softmin(1)),
]

MODELS = {
    "linear": lambda: (nn.Linear(3, 2), (3,)),
    "one input": lambda: (nn.Sequential(nn.Linear(1, 1), nn.Tanh(), nn.Linear(1, 1)), (1,)),
    "scalar input": lambda: (Model(lambda m, x: m.a * x + m.b, a=parameter(), b=parameter()), ()),
    "mlp on images": lambda: (head(nn.Flatten(), nn.Linear(12, 5), nn.ReLU()), (2, 3, 2)),
    "residual": lambda: (around(skip(nn.Tanh(), nn.Linear(4, 4), nn.Dropout(0.5))), (3,)),
    "skip of activations": lambda: (
        around(nn.Sequential(*(skip(nn.Linear(4, 4), nn.Tanh()) for _ in range(3)))),
        (3,),
    ),
    "functions": lambda: (
        around(step(lambda h: h.sin() * h.erf() + (1 + h.exp()).log() - h.abs().clamp(max=1))),
        (3,),
    ),
    "cases": lambda: (
        around(step(lambda h: torch.where(h > 0.1, h**2, 0.3 * h) + torch.max(h, -2 * h))),
        (3,),
    ),
    "in place": lambda: (Model(in_place, first=nn.Linear(3, 4), second=nn.Linear(4, 4)), (3,)),
    "tied": lambda: (tied(), (3,)),
    "own parameters": lambda: (
        Model(
            lambda m, x: (torch.tanh(x @ m.w / math.sqrt(3) + m.b) * m.a).sum(-1),
            w=parameter(3, 4),
            b=parameter(4),
            a=parameter(4),
            unused=parameter(2),
        ),
        (3,),
    ),
    "einsum": lambda: (
        Model(lambda m, x: torch.einsum("...ts,cs,...tu->...cu", x, m.w, x), w=parameter(4, 3)),
        (2, 3),
    ),
    "conv1d": lambda: (
        head(nn.Conv1d(2, 3, 3, 2, 1), nn.ReLU(), nn.Conv1d(3, 2, 3, padding="same"), nn.Tanh()),
        (2, 8),
    ),
    "conv2d": lambda: (
        head(nn.Conv2d(2, 4, (3, 2), (1, 2), (2, 1)), nn.GELU(), nn.Conv2d(4, 2, 2, 1, 0, 2, 2)),
        (2, 4, 5),
    ),
    "paddings": lambda: (
        head(
            nn.Conv1d(1, 2, 3, padding=1, padding_mode="circular"),
            nn.Conv1d(2, 2, 3, padding=2, padding_mode="reflect"),
            nn.Conv1d(2, 2, 3, padding=1, padding_mode="replicate", groups=2),
            nn.ConstantPad1d((2, -1), 0.5),
        ),
        (1, 5),
    ),
    "pooling": lambda: (
        head(
            nn.Conv2d(1, 2, 1),
            nn.Tanh(),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
            nn.AdaptiveAvgPool2d((3, 2)),
            nn.Flatten(2),
            nn.AvgPool1d(3, 2, 1, ceil_mode=True),
        ),
        (1, 6, 7),
    ),
    "resnet": lambda: (
        head(
            nn.Conv2d(1, 2, 3, padding=1, bias=False),
            skip(nn.BatchNorm2d(2), nn.ReLU(), nn.Conv2d(2, 2, 3, padding=1), nn.Dropout2d()),
            nn.ReLU(),
            nn.AvgPool2d(2),
            nn.Conv2d(2, 3, 1),
            nn.Tanh(),
            nn.AdaptiveAvgPool2d(1),
        ),
        (1, 4, 4),
    ),
    "norms": lambda: (
        head(nn.Linear(3, 4), nn.LayerNorm((2, 4)), nn.Tanh(), nn.BatchNorm1d(2), nn.RMSNorm(4)),
        (2, 3),
    ),
    "own norms": lambda: (head(Model(own_norms, first=nn.Linear(3, 4), gain=torch.rand(4))), (3,)),
    "attention": lambda: (head(self_attention()), (3, 4)),
    "masked attention": lambda: (
        head(self_attention(attn_mask=torch.ones(3, 3).triu(1) > 0, need_weights=False)),
        (3, 4),
    ),
    "causal attention": lambda: (
        head(
            nn.Linear(4, 2), step(lambda h: F.scaled_dot_product_attention(h, h, h, None, 0, True))
        ),
        (3, 4),
    ),
    "own attention": lambda: (
        Model(
            own_attention, qkv=nn.Linear(4, 12), place=parameter(3, 4), mask=torch.ones(5, 5).tril()
        ),
        (3, 4),
    ),
    "transformer": lambda: (
        head(nn.TransformerEncoderLayer(4, 2, 5, batch_first=True), step(lambda h: h.mean(1))),
        (3, 4),
    ),
    "shapes": lambda: (Model(shapes, first=nn.Linear(3, 4), token=parameter(1, 2)), (3, 3)),
    "spellings": lambda: (
        Model(
            spellings, token=parameter(1, 1, 2), places=nn.Embedding(5, 4), first=nn.Linear(4, 3)
        ),
        (2, 4),
    ),
    "finite masks": lambda: (
        Model(
            lambda m, x: (
                m.first(x).masked_fill(~m.kept, -1e9).softmax(1)
                + torch.where(m.kept, m.first(x), -1e30).softmax(1)
            ),
            first=nn.Linear(3, 3),
            kept=torch.tensor([True, False, True]),
        ),
        (3,),
    ),
    "standardised weights": lambda: (
        Model(
            lambda m, x: torch.where(
                m.kept, x @ (m.w / m.w.std(False)), torch.tensor(-math.inf)
            ).softmax(1),
            w=parameter(3, 3),
            kept=torch.tensor([True, False, True]),
        ),
        (3,),
    ),
    "uneven reshape": lambda: (
        head(nn.Linear(3, 49), nn.Tanh(), step(lambda h: h.reshape(-1, 49, 2).mT[..., 20:])),
        (2, 3),
    ),
}


def ready(model, shape):
    """In double precision and eval mode, with every gain, shift and statistic its own number."""
    model(torch.randn(5, *shape))
    model = model.double().eval()
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            tensor += 0.3 * torch.randn_like(tensor) * (tensor.ndim < 2 or "weight" not in name)
    return model


def built(name):
    torch.manual_seed(0)
    model, shape = MODELS[name]()
    return ready(model, shape), shape
