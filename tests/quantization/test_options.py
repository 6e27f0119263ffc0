import pytest

import intone
from intone import IntoneError

from support.networks import residual_network


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wieght_bits": 4}, 'no option "wieght_bits". Did you mean "weight_bits".*calibrator'),
        ({"weight_bits": 9}, "weight_bits cannot be 9.*2, 3, 4, 5, 6, 7, 8, 16"),
        ({"activation_bits": "8"}, "activation_bits cannot be '8'"),
        ({"output_bits": 4}, "8, 16, 32"),
        ({"calibrator": "kl"}, "'mse', 'minmax', 'moving-average', 'percentile', 'entropy', 'sigma'"),
        ({"requantize": "fast"}, "'narrow', 'wide', 'shift'"),
        ({"rounding": "up"}, "'gptq', 'nearest'"),
        ({"bias_correction": True}, "'iterative', 'regular', 'none'"),
        ({"weight_scheme": "x"}, "'symmetric', 'affine'"),
        ({"balance": 1}, "True, False"),
        ({"granularity": 0}, "'channel', 'tensor', or the number"),
        ({"percentile": 101}, "at most 100"),
        ({"std": [1, 0, 1]}, "positive"),
        ({"inputs": {"x": {"range": (-1e308, 1e308)}}}, "two numbers"),
        ({"resize": "zoom"}, "'crop', 'stretch', 'letterbox'"),
        ({"shapes": {"x": {1, 3}}}, "a list of positive sizes"),
        ({"momentum": float("nan")}, "a number over 0 and at most 1"),
        ({"statistics": 3}, "the path of a file"),
        ({"layers": ["stem"]}, "table"),
        (
            {"layers": {"stem": {"output_bits": 8}}},
            'layers: "stem": there is no option "output_bits".*weight_bits',
        ),
        ({"layers": {"stem": {"weight_bits": 1}}}, 'layers: "stem": weight_bits cannot be 1'),
        ({"layers": {"stemm": {"weight_bits": 4}}}, 'matches no node or operator. Did you mean "stem"'),
        ({"inputs": {"y": {"range": (0, 1)}}}, 'no input "y".*x'),
        ({"inputs": {"x": {"range": (1, 0)}}}, "the lower one first"),
        ({"inputs": {"x": {"dtype": "float32"}}}, "'uint8', 'int8', 'uint16', 'int16'"),
        ({"inputs": {"x": {"scale": 0.1}}}, "needs a dtype"),
        ({"inputs": {"x": {"dtype": "uint8", "scale": [1, 2]}}}, "each of its 3 channels"),
        ({"inputs": {"x": {"layout": "WC"}}}, "N, C, H, W"),
        ({"shapes": {"y": (1,)}}, 'no input "y"'),
        ({"shapes": {"x": (1, 3)}}, "has 4 axes"),
        ({"shapes": {"x": (1, 3, 24, 24)}}, "the model fixes"),
    ],
)
def test_a_bad_option_lists_the_right_ones(net, options, message):
    with pytest.raises(IntoneError, match=message):
        intone.quantize(net.save(residual_network(net)), net.samples(2), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"percentile": 99}, 'no effect without calibrator="percentile"'),
        ({"layers": {"MaxPool": {"weight_bits": 4}}}, 'weight_bits has no effect on "MaxPool"'),
        ({"layers": {"Relu": {"activation_bits": 4}}}, 'activation_bits has no effect on "Relu"'),
        ({"mean": 123}, "divide both by 255"),
        ({"percentile": 99, "layers": {"head": {"calibrator": "percentile", "weight_bits": 7}}}, ""),
    ],
)
def test_an_option_without_effect_gets_a_warning(net, caplog, options, message):
    net.quantize(residual_network(net), **options)
    assert message in caplog.text
    assert len(caplog.records) == bool(message)
