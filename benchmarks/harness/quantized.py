"""Doppio's quint8 arithmetic, for a peer that works on bytes."""

import torch

from harness.nets import SCALE, ZERO_POINT

OUTPUT = {"Y_scale": 1 / 64, "Y_zero_point": 120}


def dequantize(x: torch.Tensor) -> torch.Tensor:
    return (x.float() - ZERO_POINT) * SCALE


def quantize(x: torch.Tensor) -> torch.Tensor:
    steps = (x * (1 / OUTPUT["Y_scale"])).round() + OUTPUT["Y_zero_point"]
    return steps.clamp(0, 255).to(torch.uint8)


def as_quantized(x: torch.Tensor) -> torch.Tensor:
    return torch.quantize_per_tensor(dequantize(x), SCALE, ZERO_POINT, torch.quint8)
