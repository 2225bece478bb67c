"""The protocol, against NVIDIA's client and against messages written by hand."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from jctr.serving.server import open_inference
from jctr.serving.server.limits import Limits

MISSING = -(2**63)
ARRAYS = {
    "user": np.array([3, MISSING, 10**12]),
    "item": np.array([["4"], [""], ["é"]], object),
    "price": np.array([2.5, 0, np.nan], np.float32),
    "tags": np.array([[1, 2], [MISSING] * 2, [7, MISSING]]),
}
ROWS = [
    {"user": 3, "item": 4, "price": 2.5, "tags": [1, 2]},
    {"user": None, "item": None, "price": 0, "tags": []},
    {"user": 10**12, "item": "é", "price": None, "tags": [7]},
]


@pytest.fixture
def nvidia(client):
    with triton.InferenceServerClient(client.base_url.netloc.decode()) as nvidia:
        yield nvidia


def inputs(arrays, binary=True):
    return [
        triton.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a, binary)
        for name, a in arrays.items()
    ]


def test_the_client_gets_health_and_metadata(nvidia):
    assert nvidia.is_server_live() and nvidia.is_server_ready()
    assert nvidia.is_model_ready("model") and nvidia.is_model_ready("model", "1")
    assert not nvidia.is_model_ready("other") and not nvidia.is_model_ready("model", "2")
    assert nvidia.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    found = nvidia.get_model_metadata("model")
    assert [tuple(each.values()) for each in found["inputs"] + found["outputs"]] == [
        ("price", "FP64", [-1]),
        ("user", "INT64", [-1]),
        ("item", "INT64", [-1]),
        ("tags", "INT64", [-1, -1]),
        ("probability", "FP64", [-1]),
    ]
    with pytest.raises(InferenceServerException, match="name is 'model', not 'other'"):
        nvidia.get_model_metadata("other")


@pytest.mark.parametrize(
    ("binary", "output", "compression"),
    [(True, None, None), (False, False, "gzip"), (True, False, "deflate"), (False, True, None)],
)
def test_the_client_gets_what_predict_gives(nvidia, predictor, binary, output, compression):
    outputs = None if output is None else [triton.InferRequestedOutput("probability", output)]
    result = nvidia.infer(
        "model",
        inputs(ARRAYS, binary),
        outputs=outputs,
        request_id="r7",
        request_compression_algorithm=compression,
    )
    np.testing.assert_allclose(result.as_numpy("probability"), predictor.predict(ROWS), atol=1e-7)
    assert result.get_response()["id"] == "r7"
    assert ("data" in result.get_output("probability")) == (output is False)


def test_a_parameter_names_the_context(nvidia, predictor):
    arrays = ARRAYS | {name: ARRAYS[name][:1] for name in ("user", "tags")}
    result = nvidia.infer("model", inputs(arrays), parameters={"context": "user,tags"})
    want = predictor.predict([row | {"user": 3, "tags": [1, 2]} for row in ROWS])
    np.testing.assert_allclose(result.as_numpy("probability"), want, atol=1e-7)
    with pytest.raises(InferenceServerException, match="'item' has 3 rows, and should have 1"):
        nvidia.infer("model", inputs(arrays))


def test_a_bad_cell_is_named(nvidia):
    bad = ARRAYS | {"item": np.array([b"4", b"\xff", b"5"], object)}
    with pytest.raises(InferenceServerException, match=r"400.*row 2, column 'item'"):
        nvidia.infer("model", inputs(bad))


def tensor(**changes):
    return {"name": "user", "shape": [2], "datatype": "INT64", "data": [1, 2]} | changes


def binary(size, **changes):
    return tensor(data=None, parameters={"binary_data_size": size}, **changes)


@pytest.mark.parametrize(
    ("header", "tail", "message"),
    [
        ({}, b"", "inputs: Field required"),
        ({"inputs": [tensor(shape=[-1])]}, b"", "inputs.0.shape.0"),
        ({"inputs": [tensor(datatype="BF16")]}, b"", "has datatype 'BF16'"),
        ({"inputs": [tensor(data=[1])]}, b"", "doesn't hold [2] values"),
        ({"inputs": [tensor(shape=[2, 2], data=[[1], [2, 3, 4]])]}, b"", "doesn't hold [2, 2]"),
        ({"inputs": [tensor(data=None)]}, b"", "needs either"),
        ({"inputs": [tensor(), tensor()]}, b"", "two inputs of one name"),
        ({"inputs": [tensor()], "outputs": [{"name": "logit"}]}, b"", "should be 'probability'"),
        ({"inputs": [tensor()], "parameters": {"context": "usr"}}, b"", "names 'usr'"),
        ({"inputs": [tensor(), tensor(name="user:weight")]}, b"", "must have one shape"),
        ({"inputs": [binary(16)]}, bytes(15), "doesn't hold"),
        ({"inputs": [binary(16)]}, bytes(17), "goes on after"),
        ({"inputs": [binary(9, datatype="BYTES")]}, bytes(4) + b"\2\0\0\0a", "doesn't hold"),
        ({"inputs": [tensor()]}, b"", "no column 'price'"),
    ],
)
def test_a_malformed_message_gets_400(client, header, tail, message):
    text = json.dumps(header).encode()
    headers = {open_inference.HEADER_LENGTH: str(len(text))}
    answer = client.post("/v2/models/model/infer", content=text + tail, headers=headers)
    assert answer.status_code == 400 and message in answer.json()["error"]


def test_weights_join_their_ids_and_several_labels_keep_their_shape():
    ids = tensor(name="tags", shape=[2, 1], data=[[5], [6]])
    weights = ids | {"name": "tags:weight", "datatype": "FP32", "data": [0.5, 2]}
    body = json.dumps({"inputs": [ids, weights]}).encode()
    request, header = open_inference.read(body, None, Limits())
    assert request.table == {"tags": [[[5, 0.5]], [[6, 2]]]}
    text, _ = open_inference.answer("model", header, np.arange(6.0).reshape(2, 3))
    result = triton.InferResult.from_response_body(text).as_numpy("probability")
    assert result.tolist() == [[0, 1, 2], [3, 4, 5]]
