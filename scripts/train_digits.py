"""Train the model of `intone demo`, and write it and its data into the package.

    pip install scikit-learn && python scripts/train_digits.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (CC BY 4.0), as
scikit-learn ships it. The network is small enough to train in NumPy, in under a minute.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from sklearn.datasets import load_digits

Array = NDArray[Any]
Backward = Callable[[Array], tuple[Array, ...]]  # to the gradients of the input and of any parameters

FOLDER = Path(__file__).parent.parent / "src/intone/analysis/digits"
TEST, CALIBRATION, EPOCHS, BATCH = 500, 200, 30, 32
CHANNELS = (1, 16, 32, 64)  # of three 3x3 convolutions, the last two each followed by a max pool


def conv(x: Array, weights: Array, bias: Array) -> tuple[Array, Backward]:
    """With its ReLU."""

    def windows(image: Array) -> Array:
        padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))

    y = np.einsum("nchwij,ocij->nohw", windows(x), weights, optimize=True) + bias[:, None, None]

    def backward(gradient: Array) -> tuple[Array, ...]:
        gradient = gradient * (y > 0)
        return (
            np.einsum("nohwij,ocij->nchw", windows(gradient), weights[..., ::-1, ::-1], optimize=True),
            np.einsum("nchwij,nohw->ocij", windows(x), gradient, optimize=True),
            gradient.sum((0, 2, 3)),
        )

    return np.maximum(y, 0), backward


def pool(x: Array) -> tuple[Array, Backward]:
    blocks = x.reshape(*x.shape[:2], x.shape[2] // 2, 2, -1, 2)
    y = blocks.max((3, 5), keepdims=True)
    return y.squeeze((3, 5)), lambda gradient: (((blocks == y) * gradient.reshape(y.shape)).reshape(x.shape),)


def dense(x: Array, weights: Array, bias: Array) -> tuple[Array, Backward]:
    flat = x.reshape(len(x), -1)
    return flat @ weights + bias, lambda g: ((g @ weights.T).reshape(x.shape), flat.T @ g, g.sum(0))


def gradients(parameters: list[Array], x: Array, labels: Array) -> list[Array]:
    """Of the mean cross-entropy."""
    tape = []
    for layer, start in ((conv, 0), (conv, 2), (pool, None), (conv, 4), (pool, None), (dense, 6)):
        x, backward = layer(x, *([] if start is None else parameters[start : start + 2]))
        tape.append(backward)
    shares = np.exp(x - x.max(1, keepdims=True))
    gradient = (shares / shares.sum(1, keepdims=True) - np.eye(10)[labels]) / len(x)
    result: list[Array] = []
    for backward in reversed(tape):
        gradient, *own = backward(gradient)
        result = own + result
    return result


def train(images: Array, labels: Array, rng: np.random.Generator) -> list[Array]:
    """Gradient descent with momentum and a falling rate."""
    parameters = []
    for inputs, outputs in itertools.pairwise(CHANNELS):
        parameters += [rng.normal(0, np.sqrt(2 / (9 * inputs)), (outputs, inputs, 3, 3)), np.zeros(outputs)]
    parameters += [rng.normal(0, 0.05, (4 * CHANNELS[-1], 10)), np.zeros(10)]
    velocities = [np.zeros_like(parameter) for parameter in parameters]
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            steps = gradients(parameters, images[batch], labels[batch])
            for parameter, velocity, step in zip(parameters, velocities, steps, strict=True):
                velocity[...] = 0.9 * velocity + step + 5e-4 * parameter
                parameter -= 0.03 * (1 - epoch / EPOCHS) * velocity
    return parameters


def as_onnx(parameters: list[Array]) -> onnx.ModelProto:
    nodes, last = [], "image"

    def add(op: str, name: str, has_parameters: bool = False, **attributes: Any) -> None:
        nonlocal last
        inputs = [last, f"{name}.weight", f"{name}.bias"] if has_parameters else [last]
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        last = name

    for layer in (1, 2, 3):
        add("Conv", f"conv{layer}", True, pads=[1] * 4)
        add("Relu", f"relu{layer}")
        if layer > 1:
            add("MaxPool", f"pool{layer}", kernel_shape=[2, 2], strides=[2, 2])
    add("Flatten", "flatten")
    add("Gemm", "scores", True)
    names = [name for node in nodes for name in node.input[1:]]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", 10])],
        [
            numpy_helper.from_array(x.astype(np.float32), name)
            for name, x in zip(names, parameters, strict=True)
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    digits, rng = load_digits(), np.random.default_rng(0)
    order = rng.permutation(len(digits.images))
    pixels, labels = digits.images[order, None].astype(np.uint8), digits.target[order].astype(np.uint8)
    onnx.save(as_onnx(train(pixels[TEST:] / 16, labels[TEST:], rng)), FOLDER / "digits.onnx")
    calibration = pixels[TEST : TEST + CALIBRATION]
    np.savez_compressed(
        FOLDER / "digits.npz", calibration=calibration, test=pixels[:TEST], labels=labels[:TEST]
    )


if __name__ == "__main__":
    main()
