"""The classifiers over the Open Inference Protocol's REST routes.

Its tensors come in JSON, or in the binary form that may follow it.
"""

import io
import math
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from fastapi import APIRouter, Depends, Header, Request, Response
from starlette.concurrency import run_in_threadpool

from stream_bayes import limits
from stream_bayes.errors import InputError, did_you_mean, prefixed
from stream_bayes.models.classifier.prediction import Prediction, in_chunks
from stream_bayes.models.classifier.runtime import ClassifierRuntime
from stream_bayes.server.bodies import (
    NO_SNIFFING,
    HttpError,
    body_of,
    check_count,
    decoded,
    json_response,
)
from stream_bayes.server.classifiers import check_size, classifier_of
from stream_bayes.server.openapi import described

routes = APIRouter(prefix="/v2")

_VERSION = "1"
_JSON_LENGTH = "Inference-Header-Content-Length"
_JsonLength = Annotated[
    int | None,
    Header(alias=_JSON_LENGTH, ge=0, description="Where the JSON ends and binary tensors begin"),
]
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


class Live(msgspec.Struct):
    live: bool


class Ready(msgspec.Struct):
    ready: bool


class ModelReady(Ready):
    name: str


class ServerMetadata(msgspec.Struct):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(msgspec.Struct):
    name: str
    datatype: Datatype
    shape: list[int]


class ModelMetadata(msgspec.Struct):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class InferenceRequestOutput(msgspec.Struct):
    name: str
    parameters: dict[str, Any] | None = None


class InferenceRequest(msgspec.Struct):
    inputs: Annotated[list[Tensor], msgspec.Meta(min_length=1)]
    id: str | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[InferenceRequestOutput] | None = None


class InferenceResponse(msgspec.Struct, omit_defaults=True):
    model_name: str
    model_version: str
    outputs: list[Tensor]
    id: str | None = None


_BY_CLASS = ("probabilities", "map", "mle")
_OUTPUTS = [
    *(TensorMetadata(name, "BYTES", [-1]) for name in ("decision", "classes")),
    *(TensorMetadata(name, "FP64", [-1, -1]) for name in _BY_CLASS),
    TensorMetadata("reasons", "BYTES", [-1]),
]


@routes.get("", **described(ServerMetadata))
async def server_metadata() -> Response:
    """The server's name and version."""
    return json_response(
        ServerMetadata("stream-bayes", metadata.version("stream-bayes"), ["binary_tensor_data"])
    )


@routes.get("/health/live", **described(Live))
async def server_live() -> Response:
    """Succeeds while the process answers."""
    return json_response(Live(True))


@routes.get("/health/ready", **described(Ready))
async def server_ready() -> Response:
    """Models are loaded before the first answer, and predict even while the store is down."""
    return json_response(Ready(True))


_models = APIRouter()


@_models.get("/ready", **described(ModelReady, names="classifiers"))
async def model_ready(name: str, request: Request) -> Response:
    """Succeeds for every classifier."""
    classifier_of(request, name)
    return json_response(ModelReady(True, name))


@_models.get("", **described(ModelMetadata, names="classifiers"))
async def model_metadata(name: str, request: Request) -> Response:
    """An input for each of the classifier's fields, and its outputs."""
    schema = classifier_of(request, name).operator.schema
    inputs = [
        TensorMetadata(field, "FP64" if field in schema.numbers else "BYTES", [-1])
        for field in schema.features
    ]
    return json_response(ModelMetadata(name, [_VERSION], "stream-bayes", inputs, _OUTPUTS))


@_models.post("/infer", **described(InferenceResponse, takes=InferenceRequest, names="classifiers"))
async def infer(name: str, request: Request, json_length: _JsonLength = None) -> Response:
    """A prediction for each row of the inputs. Any field may be left out."""
    classifier, body = classifier_of(request, name), await body_of(request)
    return await run_in_threadpool(_inferred, classifier, body, json_length or len(body))


async def _known_version(version: str) -> None:
    if version != _VERSION:
        raise HttpError(404, f'a model keeps learning, so its only version is "{_VERSION}".')


routes.include_router(_models, prefix="/models/{name}")
routes.include_router(
    _models,
    prefix="/models/{name}/versions/{version}",
    dependencies=[Depends(_known_version)],
    generate_unique_id_function=lambda route: f"{route.name}_by_version",
)


def _inferred(classifier: ClassifierRuntime, body: bytes, json_length: int) -> Response:
    asked = decoded(body[:json_length], InferenceRequest)
    name, fields = classifier.model.name, classifier.operator.schema.features
    rows = _rows(asked.inputs, fields, io.BytesIO(body[json_length:]))
    way_out = f"Send fewer rows, or ask /v1/models/{name}/predict for only the `top` classes."
    check_size(len(rows) * len(classifier.classes()), way_out)
    values = []
    for index, row in enumerate(rows):
        with prefixed(f"row {index}: ", InputError, HttpError):
            values.append(classifier.read(row))
    outputs, binary = _chosen(_outputs(list(in_chunks(classifier.predict, values))), asked)
    result = InferenceResponse(name, _VERSION, outputs, asked.id)
    if not binary:
        return json_response(result)
    head = msgspec.json.encode(result)
    headers = NO_SNIFFING | {_JSON_LENGTH: str(len(head))}
    return Response(b"".join([head, *binary]), 200, headers, "application/octet-stream")


def _rows(inputs: list[Tensor], fields: Sequence[str], binary: io.BytesIO) -> list[dict[str, Any]]:
    columns: dict[str, list[Any]] = {}
    for tensor in inputs:
        with prefixed(f'inputs: "{tensor.name}": ', InputError, HttpError):
            if tensor.name not in fields:
                hint = did_you_mean(tensor.name[:100], fields)
                raise InputError(f"the model has no such field.{hint}")
            if tensor.name in columns:
                raise InputError("it is given twice.")
            columns[tensor.name] = _column_of(tensor, binary)
    if len(set(map(len, columns.values()))) > 1:
        raise InputError("inputs: give each the same number of rows.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _outputs(predictions: list[Prediction]) -> dict[str, Tensor]:
    """A tensor has no null, so no decision is an empty text, and no MLE a row of zeros."""
    rows = len(predictions)
    classes = sorted({name for prediction in predictions for name in prediction.map})
    reasons = [msgspec.json.encode(one.reasons).decode() for one in predictions]
    tensors = [
        Tensor("decision", [rows], "BYTES", [one.decision or "" for one in predictions]),
        Tensor("classes", [len(classes)], "BYTES", classes),
    ]
    for figure in _BY_CLASS:
        by_class = (getattr(one, figure) or {} for one in predictions)
        data = [chances.get(name, 0.0) for chances in by_class for name in classes]
        tensors.append(Tensor(figure, [rows, len(classes)], "FP64", data))
    tensors.append(Tensor("reasons", [rows], "BYTES", reasons))
    return {tensor.name: tensor for tensor in tensors}


def _chosen(
    tensors: dict[str, Tensor], asked: InferenceRequest
) -> tuple[list[Tensor], list[bytes]]:
    """The outputs that were asked for, and the data of those wanted in binary."""
    wanted = {output.name: output.parameters or {} for output in asked.outputs or ()}
    all_binary = (asked.parameters or {}).get("binary_data_output")
    outputs, binary = [], []
    for name in wanted or tensors:
        if name not in tensors:
            raise InputError(f'outputs: there is no "{name}".{did_you_mean(name[:100], tensors)}')
        tensor = tensors[name]
        if wanted.get(name, {}).get("binary_data", all_binary):
            binary.append(_packed_data(tensor))
            tensor.data, tensor.parameters = None, TensorParameters(len(binary[-1]))
        outputs.append(tensor)
    return outputs, binary


def _column_of(tensor: Tensor, binary: io.BytesIO) -> list[Any]:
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


def _packed_data(tensor: Tensor) -> bytes:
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
