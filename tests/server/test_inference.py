import json
from contextlib import closing

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException

ROWS = [
    {"subject": "rembourser ma carte é card", "amount": 0.1},
    {"subject": "password", "amount": None},
    {"subject": "refund stolen", "amount": 90},
]


@pytest.fixture
def triton(populated):
    with closing(InferenceServerClient(populated.url.removeprefix("http://"))) as client:
        yield client


def tensor(name, datatype, values, binary=True):
    return InferInput(name, list(values.shape), datatype).set_data_from_numpy(values, binary)


def test_a_real_client_finds_the_server_and_its_models(triton):
    assert triton.is_server_live() and triton.is_server_ready()
    assert triton.get_server_metadata()["name"] == "stream-bayes"
    assert triton.is_model_ready("routing") and triton.is_model_ready("routing", "1")
    assert not triton.is_model_ready("payments") and not triton.is_model_ready("routing", "2")
    inputs = {
        one["name"]: one["datatype"] for one in triton.get_model_metadata("routing")["inputs"]
    }
    assert inputs == {"subject": "BYTES", "customer.plan": "BYTES", "amount": "FP64"}


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_with_its_defaults_a_real_client_gets_what_predict_gives(populated, triton, compression):
    inputs = [
        tensor("subject", "BYTES", np.array([[row["subject"]] for row in ROWS], object)),
        tensor("amount", "FP32", np.array([row["amount"] for row in ROWS], np.float32)),
    ]
    result = triton.infer(
        "routing", inputs, request_id="r1", request_compression_algorithm=compression
    )
    expected = populated.predict([{"features": row} for row in ROWS]).json()
    classes = [name.decode() for name in result.as_numpy("classes")]
    assert result.get_response()["id"] == "r1"
    assert [name.decode() for name in result.as_numpy("decision")] == [
        one["decision"] for one in expected
    ]
    assert list(map(json.loads, result.as_numpy("reasons"))) == [one["reasons"] for one in expected]
    assert expected[2]["mle"] is None
    for figure in ("probabilities", "map", "mle"):
        wanted = [[(one[figure] or {}).get(name, 0) for name in classes] for one in expected]
        assert result.as_numpy(figure).tolist() == wanted


def test_tensors_may_be_json_and_outputs_may_be_chosen(triton):
    inputs = [
        tensor("customer.plan", "BYTES", np.array(["free"], object), binary=False),
        tensor("amount", "INT16", np.array([90], np.int16)),
    ]
    outputs = [InferRequestedOutput("decision", binary_data=False)]
    result = triton.infer("routing", inputs, model_version="1", outputs=outputs)
    assert result.get_response()["outputs"] == [
        {"name": "decision", "shape": [1], "datatype": "BYTES", "data": ["safety"]}
    ]


def test_a_real_client_shows_what_was_wrong(triton):
    with pytest.raises(InferenceServerException, match='Did you mean "amount"'):
        triton.infer("routing", [tensor("amuont", "FP64", np.zeros(1))])
    with pytest.raises(InferenceServerException, match="value 0 is not UTF-8"):
        triton.infer("routing", [tensor("subject", "BYTES", np.array([b"\xff"], object))])


AMOUNT = {"name": "amount", "shape": [2], "datatype": "FP64", "data": [1, 2]}


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([], "inputs"),
        ([AMOUNT, AMOUNT], "twice"),
        ([AMOUNT | {"shape": [3]}], "says 3 values"),
        ([AMOUNT | {"shape": [1, 2]}], "shape"),
        ([AMOUNT | {"shape": [10**12]}], "limit"),
        ([AMOUNT | {"datatype": "FP8"}], "inputs[0].datatype"),
        ([AMOUNT | {"data": [1, "much"]}], "row 1: amount"),
        ([AMOUNT | {"parameters": {"binary_data_size": 16}}], "binary_data_size"),
        ([AMOUNT, AMOUNT | {"name": "subject", "shape": [1], "data": ["a"]}], "same number"),
    ],
)
def test_wrong_tensors_are_named(populated, inputs, words):
    refused = populated.post("/v2/models/routing/infer", json={"inputs": inputs})
    assert refused.is_client_error
    assert words in refused.json()["error"]
