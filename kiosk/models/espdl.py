"""A reader of Espressif's .espdl files: a FlatBuffer that mirrors ONNX, with int8 weights."""

import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from flatbuffers.table import Table  # type: ignore[import-untyped]
from numpy.typing import NDArray

_HEADER_BYTES = 16
_BLOCK_BYTES = 16
_DTYPES = {3: "i1", 6: "<i4"}  # by ONNX data type
# Field indexes of the publisher's schema.
_MODEL_GRAPH = 7
_GRAPH_NODES, _GRAPH_INITIALIZERS = 0, 2
_NODE_INPUTS, _NODE_OUTPUTS, _NODE_OPERATOR, _NODE_ATTRIBUTES = 0, 1, 3, 5
_ATTRIBUTE_NAME, _ATTRIBUTE_INTEGER, _ATTRIBUTE_INTEGERS = 0, 5, 11
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_DATA, _TENSOR_EXPONENTS = 0, 1, 6, 8, 13


class Layer(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, list[int]]


class Tensor(NamedTuple):
    """The real values are `integers * scale`."""

    integers: NDArray[np.integer]  # in the file's own element order, whatever the shape says
    scale: float


class Model(NamedTuple):
    layers: list[Layer]
    tensors: dict[str, Tensor]


def parse_espdl(content: bytes) -> Model:
    """Parse a file whose checksum has been verified: offsets are not validated."""
    buffer = content[_HEADER_BYTES:]
    graph = _Record(buffer, struct.unpack_from("<I", buffer)[0]).read_record(_MODEL_GRAPH)
    return Model(
        [_read_layer(node) for node in graph.read_records(_GRAPH_NODES)],
        {
            each.read_text(_TENSOR_NAME): _read_tensor(each)
            for each in graph.read_records(_GRAPH_INITIALIZERS)
        },
    )


class _Record:
    """A FlatBuffer table whose fields are read by index."""

    def __init__(self, buffer: bytes, position: int) -> None:
        self._table = Table(buffer, position)

    def read_scalar(self, field: int, dtype: str) -> int:
        offset = self._get_offset(field)
        return int(np.frombuffer(self._table.Bytes, dtype, 1, self._table.Pos + offset)[0]) if offset else 0

    def read_array(self, field: int, dtype: str, items_per_element: int = 1) -> NDArray[Any]:
        table, offset = self._table, self._get_offset(field)
        count, start = (table.VectorLen(offset), table.Vector(offset)) if offset else (0, 0)
        return np.frombuffer(table.Bytes, dtype, count * items_per_element, start)

    def read_text(self, field: int) -> str:
        return str(self._table.String(self._table.Pos + self._get_offset(field)), "utf-8")

    def read_texts(self, field: int) -> list[str]:
        return [str(self._table.String(position), "utf-8") for position in self._iterate_positions(field)]

    def read_record(self, field: int) -> _Record:
        return _Record(self._table.Bytes, self._table.Indirect(self._table.Pos + self._get_offset(field)))

    def read_records(self, field: int) -> list[_Record]:
        return [_Record(self._table.Bytes, self._table.Indirect(p)) for p in self._iterate_positions(field)]

    def _iterate_positions(self, field: int) -> Iterator[int]:
        if offset := self._get_offset(field):
            start = self._table.Vector(offset)
            yield from range(start, start + 4 * self._table.VectorLen(offset), 4)

    def _get_offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))


def _read_layer(node: _Record) -> Layer:
    attributes = {
        each.read_text(_ATTRIBUTE_NAME): each.read_array(_ATTRIBUTE_INTEGERS, "<i8").tolist()
        or [each.read_scalar(_ATTRIBUTE_INTEGER, "<i8")]
        for each in node.read_records(_NODE_ATTRIBUTES)
    }
    inputs, (output,) = node.read_texts(_NODE_INPUTS), node.read_texts(_NODE_OUTPUTS)
    return Layer(node.read_text(_NODE_OPERATOR), inputs, output, attributes)


def _read_tensor(tensor: _Record) -> Tensor:
    shape = tensor.read_array(_TENSOR_DIMS, "<i8").tolist()
    padded = tensor.read_array(_TENSOR_DATA, "u1", _BLOCK_BYTES)
    integers = padded.view(_DTYPES[tensor.read_scalar(_TENSOR_TYPE, "<i4")])[: math.prod(shape)]
    return Tensor(integers.reshape(shape), 2.0 ** int(tensor.read_array(_TENSOR_EXPONENTS, "<i8")[0]))
