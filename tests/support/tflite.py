"""Writes small .tflite files, and runs them in TFLite Micro."""

import flatbuffers
import numpy as np
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

ENUMS = {
    "padding": schema.Padding,
    "fused_activation_function": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    "output_type": schema.TensorType,
    "out_type": schema.TensorType,
    "quantized_bias_type": schema.TensorType,
}


class TfliteBuilder:
    """Tensors are their indices. Options have the schema's names, and enums go by name.

    b = TfliteBuilder()
    x = b.input((1, 8), "int8", scale=0.1, zero_point=3)
    y = b.tensor((1, 8), "int8", scale=1 / 256, zero_point=-128)
    b.operator("SOFTMAX", [x], [y], "SoftmaxOptions", beta=1.0)
    b.save(path, [y])
    """

    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def tensor(
        self,
        shape,
        dtype="float32",
        scale=None,
        zero_point=0,
        axis=0,
        name=None,
        signature=None,
        variable=False,
    ):
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.graph.tensors)}" if name is None else name
        tensor.shape = [int(size) for size in shape]
        tensor.shapeSignature, tensor.isVariable = signature and list(signature), variable
        tensor.type = getattr(schema.TensorType, str(dtype).upper())
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.ravel(scale).astype(np.float32)
            tensor.quantization.zeroPoint = np.broadcast_to(zero_point, np.size(scale)).astype(np.int64)
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *args, **kwargs):
        self.graph.inputs.append(self.tensor(*args, **kwargs))
        return self.graph.inputs[-1]

    def constant(self, data, dtype=None, **kwargs):
        packed = dtype == "int4"
        data = np.asarray(data, np.int8 if packed else dtype)
        index = self.tensor(data.shape, dtype or data.dtype, **kwargs)
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(data.tobytes(), np.uint8)
        if packed:
            pairs = np.append(buffer.data & 15, [0] * (data.size % 2)).astype(np.uint8).reshape(-1, 2)
            buffer.data = pairs[:, 0] | pairs[:, 1] << 4
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def operator(self, name, inputs, outputs, options=None, intermediates=(), **fields):
        """`options` names the table, such as "Conv2DOptions". An input that is left out is None."""
        code = schema.OperatorCodeT()
        name, _, custom = name.partition(":")
        code.builtinCode, code.customCode = getattr(schema.BuiltinOperator, name), custom or None
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [-1 if index is None else index for index in inputs]
        operator.outputs, operator.intermediates = list(outputs), list(intermediates) or None
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, options + "T")()
            for field, value in fields.items():
                first, *rest = field.split("_")
                attribute = first + "".join(word.capitalize() for word in rest)
                assert hasattr(operator.builtinOptions, attribute), field
                if field in ENUMS and isinstance(value, str):
                    value = getattr(ENUMS[field], value.upper())
                setattr(operator.builtinOptions, attribute, value)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs[0] if outputs else None

    def content(self, outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def save(self, path, outputs):
        path.write_bytes(self.content(outputs))
        return path


class Micro:
    """A file in TFLite Micro. Each call takes the inputs in order, and starts from fresh variables."""

    def __init__(self, path, arena_size=1 << 22):
        self.interpreter = runtime.Interpreter.from_file(str(path), arena_size=arena_size)
        self.output_count = schema.Model.GetRootAs(path.read_bytes()).Subgraphs(0).OutputsLength()

    def __call__(self, *inputs, reset=True):
        if reset:
            self.interpreter.reset()
        for index, array in enumerate(inputs):
            self.interpreter.set_input(np.array(array, order="C"), index)
        self.interpreter.invoke()
        return [self.interpreter.get_output(index).copy() for index in range(self.output_count)]
