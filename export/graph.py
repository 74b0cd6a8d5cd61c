"""A small builder for ONNX graphs whose weights share one file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

from dragoman.bundle import Table
from dragoman.runtime import Array

OPSET = 24  # The last whose Attention has a CUDA kernel.
PAGE = 4096  # Aligned tensors are mapped from the file, not copied.

Value = str
"""The name of a tensor in a graph."""
Operand = Value | Array | np.generic | None


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class WeightFile:
    """Writes each tensor once, when a graph first asks for it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.folder = Path(file.name).parent
        self.tensors: dict[str, TensorProto] = {}

    def tables(self, *names: str) -> dict[str, Table]:
        """Those of these tensors that were written in fp32."""
        return {
            tensor.name: Table(offset=ExternalDataInfo(tensor).offset or 0, shape=(tensor.dims[0], tensor.dims[1]))
            for tensor in self.tensors.values()
            if tensor.name in names and tensor.data_type == TensorProto.FLOAT
        }

    def add(self, name: str, make: Callable[[], Array]) -> Value:
        if name not in self.tensors:
            array = np.ascontiguousarray(make())
            self._file.write(bytes(-self._file.tell() % PAGE))
            place = {"location": Path(self._file.name).name, "offset": self._file.tell(), "length": array.nbytes}
            self._file.write(array.view(np.uint8).data)
            tensor = TensorProto(
                name=name, dims=array.shape, data_type=onnx_type(array.dtype), data_location=TensorProto.EXTERNAL
            )
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            self.tensors[name] = tensor
        return name


class Graph:
    def __init__(self, name: str, weights: WeightFile) -> None:
        self.name, self.weights = name, weights
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._outputs: list[Value] = []
        self._constants: dict[tuple[Any, ...], TensorProto] = {}
        self._computed: dict[tuple[Any, ...], Value] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | None]) -> Value:
        self._inputs[name] = helper.make_tensor_value_info(name, onnx_type(dtype), shape)
        return name

    def output(self, name: str, value: Value) -> Value:
        """Renames `value`, since an Identity node would copy it. Use the name that comes back from here on."""
        for node in self._nodes:
            for names in (node.input, node.output):
                if value in names:
                    names[:] = [name if other == value else other for other in names]
        self._outputs.append(name)
        self._computed.clear()
        return name

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> Value:
        """Adds a node with one output, unless the graph has the same one already."""
        key = (kind, *map(self._name, operands), *attributes.items())
        if key not in self._computed:
            (self._computed[key],) = self.multi_op(kind, 1, *operands, **attributes)
        return self._computed[key]

    def multi_op(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> list[Value]:
        """Adds a node with `count` outputs. `kind` may start with a domain, as in `com.microsoft.QuickGelu`."""
        domain, _, op_type = kind.rpartition(".")
        name = f"{op_type}_{len(self._nodes)}"
        outputs = [f"{name}.{index}" for index in range(count)]
        inputs = [self._name(operand) for operand in operands]
        self._nodes.append(helper.make_node(op_type, inputs, outputs, name, domain=domain, **attributes))
        return outputs

    def omit(self, *values: Value) -> None:
        """Leaves optional outputs of the last node unwritten."""
        outputs = self._nodes[-1].output
        outputs[:] = ["" if output in values else output for output in outputs]

    def reshape(self, value: Value, *shape: int) -> Value:
        return self.op("Reshape", value, ints(*shape))

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        return self.op("Cast", value, to=onnx_type(dtype))

    def split(self, value: Value, count: int, axis: int = -1) -> list[Value]:
        return self.multi_op("Split", count, value, axis=axis, num_outputs=count)

    def save(self) -> None:
        """Writes the graph beside its weights, with only what its outputs need."""
        needed, nodes = set(self._outputs), []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(name for name in node.input if name)
                nodes.append(node)
        tensors = (*self._constants.values(), *self.weights.tensors.values())
        graph = helper.make_graph(
            nodes[::-1],
            self.name,
            [info for name, info in self._inputs.items() if name in needed],
            [helper.make_empty_tensor_value_info(name) for name in self._outputs],
            [tensor for tensor in tensors if tensor.name in needed],
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=11, producer_name="dragoman")
        (self.weights.folder / f"{self.name}.onnx").write_bytes(model.SerializeToString())

    def _name(self, operand: Operand) -> Value:
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"constant_{len(self._constants)}")
        return self._constants[key].name
