"""A small int8 .tflite file in the shape of a keyword spotter."""

import numpy as np

from support.tflite import TfliteBuilder

_SCALE, _WEIGHT_SCALE = 0.05, 0.002


def write_keyword_spotter(path):
    b, rng = TfliteBuilder(), np.random.default_rng(0)

    def layer(name, x, weights, shape, options, axis=0, **fields):
        scales = _WEIGHT_SCALE * rng.uniform(0.5, 1, shape[-1] if len(weights) == 4 else 1)
        kernel = b.constant(rng.integers(-127, 128, weights), "int8", scale=scales, axis=axis)
        bias = b.constant(rng.integers(-999, 999, shape[-1]), "int32", scale=_SCALE * scales)
        return b.operator(name, [x, kernel, bias], [b.tensor(shape, "int8", _SCALE, -9)], options, **fields)

    window, picture = {"stride_h": 1, "stride_w": 1, "padding": "same"}, (1, 24, 10, 16)
    x = b.input((1, 24, 10, 1), "int8", _SCALE, 3)
    x = layer("CONV_2D", x, (16, 3, 3, 1), picture, "Conv2DOptions", **window)
    depthwise = {"axis": 3, "depth_multiplier": 1, **window}
    x = layer("DEPTHWISE_CONV_2D", x, (1, 3, 3, 16), picture, "DepthwiseConv2DOptions", **depthwise)
    x = layer("CONV_2D", x, (2, 1, 1, 16), (1, 24, 10, 2), "Conv2DOptions", **window)
    return b.save(path, [layer("FULLY_CONNECTED", x, (4, 480), (1, 4), "FullyConnectedOptions")])
