"""The time of fc.from_torch on ten layers, beside that of torch.export alone."""

import torch
from _harness import report, seconds, timed
from torch import nn

import fcgp_sym as fc


def ten(block):
    return [layer for _ in range(10) for layer in block()]


def convolutions():
    return [nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()]


def transformer():
    return [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)]


CASES = {
    "dense layers": (ten(lambda: [nn.Linear(1024, 1024), nn.GELU()]), (1024,)),
    "dense layers with ReLU": (ten(lambda: [nn.Linear(1024, 1024), nn.ReLU()]), (1024,)),
    "convolutions with batch norm": (ten(convolutions), (64, 32, 32)),
    "transformer blocks": (ten(transformer), (16, 128)),
}


def compare(name, layers, shape):
    model = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(1))
    points = torch.randn(7, *shape)
    model(points)  # sizes the readout, and gives each norm statistics of its own
    model.eval()
    export = seconds(lambda: torch.export.export(model, (points,)), 2)
    net, whole = timed(lambda: fc.from_torch(model, shape))
    report(f"ten {name}: beyond the export", whole - export, "s")
    report("  the whole import", whole / export, "exports")
    report("  the first print, which reads the layers", seconds(lambda: repr(net), 1), "s")


if __name__ == "__main__":
    for name, case in CASES.items():
        compare(name, *case)
