"""The Open Inference Protocol's tensors, in JSON or in the binary form that may follow it."""

import io
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from stream_bayes import limits
from stream_bayes.errors import InputError
from stream_bayes.server.bodies import check_count

Datatype = Literal[
    "BYTES", "BOOL", "FP16", "FP32", "FP64",
    "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64",
]  # fmt: skip
_Size = Annotated[int, msgspec.Meta(ge=0)]
_LENGTH_BYTES = 4


class TensorParameters(msgspec.Struct, omit_defaults=True):
    binary_data_size: Annotated[int, msgspec.Meta(ge=0, le=2**31)] | None = None


class Tensor(msgspec.Struct, omit_defaults=True):
    name: str
    shape: list[_Size]
    datatype: Datatype
    data: list[Any] | None = None
    parameters: TensorParameters | None = None


def column_of(tensor: Tensor, binary: io.BytesIO) -> list[Any]:
    """An input's value for each row. `binary` stands at its data, if it has any there."""
    if not tensor.shape or tensor.shape[1:] not in ([], [1]):
        raise InputError("shape: give [rows] or [rows, 1], with an input for each field.")
    check_count(rows := tensor.shape[0], limits.POSTED_PREDICTIONS)
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if size is None:
        nested = tensor.data or []
        values = [one[0] if isinstance(one, list) and len(one) == 1 else one for one in nested]
    elif len(packed := binary.read(size)) < size:
        raise InputError("binary_data_size: the body ends before that.")
    elif tensor.datatype == "BYTES":
        values = _texts_in(packed, rows)
    else:
        values = _numbers_in(packed, tensor.datatype, rows)
    if len(values) != rows:
        raise InputError(f"data: its shape says {rows:,} values, and it has {len(values):,}.")
    return values


def packed_data(tensor: Tensor) -> bytes:
    """The binary form of an output."""
    if tensor.datatype != "BYTES":
        return np.array(tensor.data, _dtype(tensor.datatype)).tobytes()
    texts = (text.encode() for text in tensor.data or ())
    return b"".join(len(text).to_bytes(_LENGTH_BYTES, "little") + text for text in texts)


def _texts_in(packed: bytes, rows: int) -> list[Any]:
    texts: list[str] = []
    end = 0
    while end < len(packed) and len(texts) < rows:
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(packed[end:start], "little")
        try:
            texts.append(packed[start:end].decode())
        except UnicodeError:
            raise InputError(f"data: value {len(texts)} is not UTF-8.") from None
    if end != len(packed):
        raise InputError(f"binary_data_size: that is not the size of {rows:,} texts.")
    return texts


def _numbers_in(packed: bytes, datatype: Datatype, rows: int) -> list[Any]:
    dtype = _dtype(datatype)
    if len(packed) != rows * dtype.itemsize:
        raise InputError(f"binary_data_size: that is not the size of {rows:,} {datatype} values.")
    numbers = np.frombuffer(packed, dtype)
    if dtype.kind != "f":
        return list(numbers.tolist())
    # Through text, a 32-bit 0.1 stays 0.1. NaN is how a tensor says that a value is missing.
    floats: Sequence[float] = [float(str(number)) for number in numbers]
    return [None if math.isnan(number) else number for number in floats]


def _dtype(datatype: Datatype) -> np.dtype[Any]:
    return np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")
