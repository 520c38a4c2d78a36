"""Vision models, each described once, with seeded weights."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from harness.nets import net, op

INPUT = "data"
IMAGE = (3, 224, 224)
CLASSES = 1000


@dataclass(frozen=True)
class Layer:
    """`kind` is a type of Caffe2's. A pooling with no kernel is global."""

    kind: str
    inputs: tuple[str, ...]
    output: str
    window: dict[str, int]

    def text(self, *, trains: bool) -> str:
        arguments, outputs = dict(self.window), [self.output]
        if self.kind == "SpatialBN":
            arguments["is_test"] = int(not trains)
            if trains:
                outputs += [*self.inputs[3:], f"{self.output}_mean", f"{self.output}_inv_std"]
        if self.kind.endswith("Pool") and not arguments:
            arguments["global_pooling"] = 1
        return op(self.kind, " ".join(self.inputs), " ".join(outputs), **arguments)


@dataclass
class Model:
    image: tuple[int, ...] = IMAGE
    layers: list[Layer] = field(default_factory=list)
    weights: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    channels: dict[str, int] = field(default_factory=dict)
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __post_init__(self) -> None:
        self.channels[INPUT] = self.image[0]

    @property
    def output(self) -> str:
        return self.layers[-1].output

    @property
    def net(self) -> str:
        return net((layer.text(trains=False) for layer in self.layers), [self.output])

    @property
    def parameters(self) -> list[str]:
        """The weights, without batch norm's running statistics."""
        return [name for layer in self.layers for name in layer.inputs[1:3] if name in self.weights]

    def add(self, kind: str, *inputs: str, channels: int = 0, **window: int) -> str:
        output = f"{kind.lower()}{len(self.layers)}"
        self.layers.append(Layer(kind, inputs, output, window))
        self.channels[output] = channels or self.channels[inputs[0]]
        return output

    def weight(self, shape: tuple[int, ...], low: float, high: float) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = self.random.uniform(low, high, shape).astype(np.float32)
        return name

    def layer_weights(self, *shape: int, bias: bool) -> list[str]:
        bound = math.sqrt(4 / math.prod(shape[1:]))
        weights = [self.weight(shape, -bound, bound)]
        return [*weights, self.weight(shape[:1], -0.1, 0.1)] if bias else weights

    def conv(
        self,
        x: str,
        out: int,
        kernel: int,
        stride: int = 1,
        *,
        bias: bool = False,
        pads: bool = True,
    ) -> str:
        weights = self.layer_weights(out, self.channels[x], kernel, kernel, bias=bias)
        window = {"kernel": kernel, "stride": stride, "pad": kernel // 2 if pads else 0}
        return self.add("Conv", x, *weights, channels=out, **window)

    def norm(self, x: str) -> str:
        ranges = ((0.8, 1.2), (-0.1, 0.1), (-0.1, 0.1), (0.8, 1.2))
        return self.add("SpatialBN", x, *(self.weight((self.channels[x],), *r) for r in ranges))

    def relu(self, x: str) -> str:
        return self.add("Relu", x)

    def concat(self, *parts: str) -> str:
        return self.add("Concat", *parts, channels=sum(self.channels[part] for part in parts))

    def stem(self) -> str:
        x = self.relu(self.norm(self.conv(INPUT, 64, 7, 2)))
        return self.add("MaxPool", x, kernel=3, stride=2, pad=1)

    def dense(self, x: str, out: int, pixels: int = 1) -> str:
        weights = self.layer_weights(out, self.channels[x] * pixels, bias=True)
        return self.add("FC", x, *weights, channels=out)

    def classify(self, x: str) -> None:
        self.dense(self.add("AveragePool", x), CLASSES)


def mlp() -> Model:
    m = Model(image=(784,))
    m.dense(m.relu(m.dense(m.relu(m.dense(INPUT, 512)), 256)), 10)
    return m


def lenet() -> Model:
    """As Caffe has it."""
    m = Model(image=(1, 28, 28))
    x = INPUT
    for width in (20, 50):
        x = m.add("MaxPool", m.conv(x, width, 5, bias=True, pads=False), kernel=2, stride=2, pad=0)
    m.dense(m.relu(m.dense(x, 500, pixels=16)), 10)
    return m


def resnet18() -> Model:
    m = Model()
    x = m.stem()
    for width, stride in (
        (64, 1),
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        (512, 1),
    ):
        y = m.norm(m.conv(m.relu(m.norm(m.conv(x, width, 3, stride))), width, 3))
        shortcut = x if stride == 1 else m.norm(m.conv(x, width, 1, stride))
        x = m.relu(m.add("Sum", y, shortcut))
    m.classify(x)
    return m


def resnet50() -> Model:
    """With the stride in the 3x3 layers, as torchvision has it."""
    m = Model()
    x = m.stem()
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = m.relu(m.norm(m.conv(x, width, 1)))
            y = m.relu(m.norm(m.conv(y, width, 3, stride)))
            y = m.norm(m.conv(y, 4 * width, 1))
            shortcut = x if block else m.norm(m.conv(x, 4 * width, 1, stride))
            x = m.relu(m.add("Sum", y, shortcut))
    m.classify(x)
    return m


def squeezenet() -> Model:
    """Version 1.1."""
    m = Model()
    x = m.relu(m.conv(INPUT, 64, 3, 2, bias=True))
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = m.add("MaxPool", x, kernel=3, stride=2, pad=0)
        for width in widths:
            x = m.relu(m.conv(x, width, 1, bias=True))
            x = m.concat(*(m.relu(m.conv(x, 4 * width, kernel, bias=True)) for kernel in (1, 3)))
    m.add("AveragePool", m.relu(m.conv(x, CLASSES, 1, bias=True)))
    return m


def densenet121() -> Model:
    m = Model()
    x = m.stem()
    for stage, layers in enumerate((6, 12, 24, 16)):
        if stage > 0:
            x = m.conv(m.relu(m.norm(x)), m.channels[x] // 2, 1)
            x = m.add("AveragePool", x, kernel=2, stride=2, pad=0)
        for _ in range(layers):
            y = m.conv(m.relu(m.norm(x)), 128, 1)
            x = m.concat(x, m.conv(m.relu(m.norm(y)), 32, 3))
    m.classify(m.relu(m.norm(x)))
    return m
