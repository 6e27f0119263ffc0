"""Transposes cancel where an image becomes tokens or one vector."""

from intone.ir import ops

from support.networks import values_of


def test_patches_become_tokens_without_a_transpose(net):
    patches = net.Reshape(
        net.conv(net.input([1, 3, 8, 8]), 3, 6, 2, strides=[2, 2], pads=[0] * 4), [1, 6, 16]
    )
    x = net.Transpose(patches, perm=[0, 2, 1])
    model = net.quantize(net.Add(x, net.MatMul(x, net.weights(6, 6))))
    assert [value.inputs[0].op.name for value in values_of(model, ops.Transpose)] == ["input"]
    assert net.sqnr(model) > 30


def test_a_flattened_image_reorders_the_weights_instead(net):
    x = net.Flatten(net.Relu(net.conv(net.input([1, 3, 4, 4]), 3, 6)))
    model = net.quantize(net.MatMul(x, net.weights(96, 5)))
    assert [value.inputs[0].op.name for value in values_of(model, ops.Transpose)] == ["input"]
    assert net.sqnr(model) > 30
