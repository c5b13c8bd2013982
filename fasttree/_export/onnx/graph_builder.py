"""Construction of an ONNX graph, within the size limit of its format."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import ModelProto, helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"
ML_OPERATORS = "LabelEncoder", "TreeEnsemble"
# The first versions that have TreeEnsemble.
IR_VERSION, OPSET_VERSIONS = 10, {"": 21, ML_DOMAIN: 5}
MAX_MODEL_BYTES = 2**31 - 1  # protobuf's limit for one message
FIELD_HEADER_BYTES = 6  # at most, for the tag and the length of an embedded message
OnnxOperand = str | NDArray[Any]  # the name of a value, or a constant


def get_tensor_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def make_int64_array(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def make_unique_name(name: str, used_names: set[str]) -> str:
    while name in used_names:
        name += "_"
    return name


def check_model_size(byte_count: int) -> None:
    """Raise ValueError if a model of at least `byte_count` bytes cannot be serialized."""
    if byte_count > MAX_MODEL_BYTES:
        raise ValueError(
            f"The ONNX graph would take at least {byte_count:,} bytes, but ONNX's protobuf format "
            f"has a limit of 2 GB ({MAX_MODEL_BYTES:,} bytes). Fit fewer trees, or smaller ones "
            "with max_depth, max_leaf_nodes or min_samples_leaf."
        )


class OnnxGraphBuilder:
    """Writes directly into `model`, because onnx's make_graph and make_model each copy it."""

    def __init__(self, name: str, prefix: str) -> None:
        self.name_prefix = prefix  # of the names of intermediate values
        self.model: ModelProto = helper.make_model(
            helper.make_graph([], name, [], []),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*item) for item in OPSET_VERSIONS.items()],
            producer_name="fasttree",
        )
        graph = self.model.graph
        self.nodes, self.initializers = graph.node, graph.initializer
        self.inputs, self.outputs = graph.input, graph.output
        self.size_bytes = self.model.ByteSize() + FIELD_HEADER_BYTES

    def append_message(self, field: Any, message: Any) -> None:
        """Append `message` to a repeated `field` of the graph, if the size limit allows it."""
        self.size_bytes += message.ByteSize() + FIELD_HEADER_BYTES
        check_model_size(self.size_bytes)
        field.add().CopyFrom(message)

    def add_input(self, name: str, dtype: DTypeLike, *shape: int, doc_string: str = "") -> str:
        """Add an input of shape (rows, *shape), and return its name."""
        value_info = helper.make_tensor_value_info(
            name, get_tensor_type(dtype), ["rows", *shape], doc_string
        )
        self.append_message(self.inputs, value_info)
        return name

    def add_output(
        self, name: str, value: str, dtype: DTypeLike, *shape: int, doc_string: str = ""
    ) -> None:
        name = make_unique_name(name, {graph_input.name for graph_input in self.inputs})
        self.append_message(self.nodes, helper.make_node("Identity", [value], [name]))
        value_info = helper.make_tensor_value_info(
            name, get_tensor_type(dtype), ["rows", *shape], doc_string
        )
        self.append_message(self.outputs, value_info)

    def add_constant(self, array: NDArray[Any]) -> str:
        name = f"{self.name_prefix}constant{len(self.initializers)}"
        self.append_message(self.initializers, numpy_helper.from_array(array, name))
        return name

    def add_node(self, operator: str, *operands: OnnxOperand, **attributes: Any) -> str:
        """Add an operator, and return the name of its result."""
        name = f"{self.name_prefix}{operator}{len(self.nodes)}"
        inputs = [item if isinstance(item, str) else self.add_constant(item) for item in operands]
        attributes = {
            key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for key, value in attributes.items()
        }
        domain = ML_DOMAIN if operator in ML_OPERATORS else ""
        # onnxruntime 1.21 cannot optimize a graph whose nodes have no names.
        node = helper.make_node(operator, inputs, [name], name, domain=domain, **attributes)
        self.append_message(self.nodes, node)
        return name

    def add_cast(self, value: str, dtype: DTypeLike) -> str:
        return self.add_node("Cast", value, to=get_tensor_type(dtype))
