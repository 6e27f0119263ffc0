"""The domain ai.onnx.ml, as skl2onnx writes it, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import intone
from intone.importers.onnx.runtime import float_session

from support.commands import cli

ML = {"domain": "ai.onnx.ml"}
WIDE = {"weight_bits": 16, "activation_bits": 16}
LABELS = [[0, 1, 2], [-3, 4, 11], ["ash", "elm", "oak"], ["10", "20", "5"]]


def listed(labels, of_numbers="classlabels_ints"):
    return {"classlabels_strings" if isinstance(labels[0], str) else of_numbers: labels}


def numbers(net, count):
    return net.normal(count).tolist()


def scaled(net):
    return net.Scaler(net.input(["batch", 4]), offset=numbers(net, 4), scale=[2.0, 0.5, -1.0, 1.0], **ML)


def logistic_regression(net, labels):
    weights = {"coefficients": numbers(net, 12), "intercepts": numbers(net, 3), "post_transform": "SOFTMAX"}
    label, scores = net.LinearClassifier(scaled(net), outputs=2, **weights, **listed(labels), **ML)
    return net.Identity(label), net.Normalizer(scores, norm="L1", **ML)


def perceptron(net, labels):
    scores = net.Softmax(
        net.MatMul(net.Relu(net.MatMul(scaled(net), net.normal(4, 8))), net.normal(8, 3) / 3)
    )
    table = np.array(labels, object if isinstance(labels[0], str) else np.int64)
    return net.Reshape(net.ArrayFeatureExtractor(table, net.ArgMax(scores, axis=1), **ML), [-1]), scores


def support_vectors(net, labels, kernel="LINEAR"):
    count = len(labels)
    return net.SVMClassifier(
        scaled(net),
        outputs=2,
        kernel_type=kernel,
        kernel_params=[0.125, 0.5, 2.0],
        support_vectors=numbers(net, 4 * 2 * count),
        vectors_per_class=[2] * count,
        coefficients=numbers(net, 2 * count * (count - 1)),
        rho=(net.normal(count * (count - 1) // 2) / 4).tolist(),
        **listed(labels),
        **ML,
    )


def save_classifier(net, labels, label, scores, zipped=True):
    kind = TensorProto.STRING if isinstance(labels[0], str) else TensorProto.INT64
    scores = net.ZipMap(scores, **listed(labels, "classlabels_int64s"), **ML) if zipped else scores
    model = onnx.load(net.save(label, scores))
    model.graph.output[0].type.tensor_type.elem_type = kind
    row = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    if zipped:
        model.graph.output[1].type.CopyFrom(helper.make_sequence_type_proto(row))
    onnx.save(model, net.path)
    return np.float32(net.normal(100, 4))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("classifier", [logistic_regression, perceptron, support_vectors])
def test_labels_and_maps(net, tmp_path, classifier, labels):
    x = save_classifier(net, labels, *classifier(net, labels))
    intone.quantize(net.path, x, **WIDE).save(tmp_path / "m.intone")
    model = intone.load(tmp_path / "m.intone")
    (label, scores), (wanted, maps) = (
        intone.Session(model, backend="reference").run(x).values(),
        net.run({"x": x}).values(),
    )
    assert model.classes == tuple(map(str, labels))
    assert label.tolist() == [labels.index(y) if labels[0] == "ash" else int(y) for y in wanted]
    np.testing.assert_allclose(scores, [[row[name] for name in labels] for row in maps], atol=0.01)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("labels", [[3, 7], [0, 1, 2, 3]])
def test_kernels(net, kernel, labels):
    x = save_classifier(net, labels, *support_vectors(net, labels, kernel), zipped=False)
    assert net.sqnr(intone.quantize(net.path, x, **WIDE), [{"x": x}]) > 50


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        *(("Normalizer", {"norm": norm}) for norm in ("L1", "L2")),
        ("Binarizer", {"threshold": 0.5}),
        ("Imputer", {"imputed_value_floats": [9.0, 8.0, 7.0, 6.0], "replaced_value_float": -1.0}),
        ("Imputer", {"imputed_value_floats": [9.0], "replaced_value_float": np.nan}),
        (
            "LinearRegressor",
            {"coefficients": [0.5, -1.0, 2.0, 3.0] * 2, "intercepts": [1.0, 2.0], "targets": 2},
        ),
        *(
            (
                "SVMRegressor",
                {
                    "coefficients": [1.0, -2.0],
                    "support_vectors": [0.5, -1.0, 1.0, 0.0, 1.0, 2.0, 0.0, 1.0],
                    "n_supports": 2,
                    "rho": [0.01],
                    "kernel_type": "RBF",
                    "kernel_params": [0.125, 0.0, 0.0],
                    "one_class": one_class,
                },
            )
            for one_class in (0, 1)
        ),
        ("Normalizer", {"norm": "MAX"}),
    ],
)
def test_other_operators(net, operator, attributes):
    y = getattr(net, operator)(net.input(["batch", 4]), **attributes, **ML)
    samples = [{"x": np.float32(net.rng.integers(-3, 4, (1, 4)))} for _ in range(60)]
    assert net.sqnr(net.quantize(y, samples=samples, **WIDE)) > 50


def test_accuracy_counts_the_labels_that_the_model_gives(net):
    x = save_classifier(net, LABELS[1], *logistic_regression(net, LABELS[1]))
    model, truth = intone.quantize(net.path, x, **WIDE), next(iter(net.run({"x": x}).values()))
    truth[:25] = np.where(truth[:25] == 4, 11, 4)
    result = intone.evaluate(model, net.path, {"x": x, "y": truth})
    assert (result.agreement, result.accuracy, result.float_accuracy) == (100, 75, 75)
    with pytest.raises(intone.IntoneError, match=r"the label 1 is none of the model's, \[-3, 4, 11\]"):
        intone.evaluate(model, net.path, {"x": x, "y": np.ones(100)})


def test_strings_name_subfolders_and_what_run_prints(net, tmp_path, capsys):
    x = save_classifier(net, LABELS[2], *perceptron(net, LABELS[2]))
    model, truth = intone.quantize(net.path, x, **WIDE), next(iter(net.run({"x": x}).values()))
    for name in set(truth):
        (tmp_path / "data" / name).mkdir(parents=True)
        np.save(tmp_path / "data" / name / "x.npy", x[truth == name])
    assert intone.evaluate(model, net.path, tmp_path / "data").accuracy == 100
    model.save(tmp_path / "m.intone")
    assert f"['{truth[0]}']" in cli(capsys, "run", tmp_path / "m.intone", tmp_path / "data" / truth[0])


def test_labels_do_not_make_a_model_one_that_came_quantized(net, tmp_path, capsys):
    x = save_classifier(net, LABELS[1], *perceptron(net, LABELS[1]))
    intone.quantize(net.path, x, **WIDE).save(tmp_path / "m.intone")
    cli(
        capsys,
        "export",
        tmp_path / "m.intone",
        "--to",
        "qdq",
        "--against",
        net.path,
        "-o",
        tmp_path / "q.onnx",
    )
    label = float_session(tmp_path / "q.onnx", "the export", 1).run(None, {"x": x[:1]})[0]
    np.testing.assert_equal(label, next(iter(net.run({"x": x[:1]}).values())))


def test_a_tree_is_refused_by_name_and_its_map_is_not(net):
    outputs = net.TreeEnsembleClassifier(scaled(net), outputs=2, **listed(LABELS[2]), **ML)
    x = save_classifier(net, LABELS[2], *outputs)
    with pytest.raises(intone.IntoneError, match="TreeEnsembleClassifier: the operator is not") as error:
        intone.quantize(net.path, x)
    assert "ZipMap" not in str(error.value)
