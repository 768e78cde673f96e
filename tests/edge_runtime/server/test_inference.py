import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from tritonclient import grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.serving import served, toy_model
from tests.support.toy import toy_windows

WINDOWS = toy_windows(5)


@pytest.fixture(scope="module")
def server():
    with served(toy_model(memory=True)) as (server, _):
        yield server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


def infer(client, model, arrays, **options):
    inputs = [
        triton.InferInput(
            name, list(array.shape), np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]
    return client.infer(model, inputs, **options)


def test_tritonclient_sees_the_server_and_its_models(client):
    assert [
        client.is_server_live(),
        client.is_server_ready(),
        client.is_model_ready("generator"),
    ] == [True] * 3
    assert not client.is_model_ready("recognizer", "another version")
    assert client.get_server_metadata().name == "iderdl"
    metadata = client.get_model_metadata("recognizer")
    assert list(metadata.versions) == [toy_model(memory=True).bundle.identity]
    assert [(each.name, each.datatype, list(each.shape)) for each in metadata.inputs] == [
        ("windows", "FP32", [-1, 6, 12])
    ]


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        ("recognizer", {"windows": WINDOWS}),
        ("look_ahead", {"windows": WINDOWS}),
        ("generator", {"noise": WINDOWS / 100, "label": np.arange(5, dtype=np.int32)}),
    ],
)
def test_tritonclient_gets_each_models_own_outputs_with_no_memory(client, model, inputs):
    result = infer(client, model, inputs, request_id="7", parameters={"ignored": True})
    assert result.get_response().id == "7"
    for name, expected in toy_model().run(model, inputs).items():
        assert np.array_equal(result.as_numpy(name), expected)


def test_typed_contents_and_chosen_outputs(server):
    request = service_pb2.ModelInferRequest(model_name="recognizer", outputs=[{"name": "novelty"}])
    request.inputs.add(
        name="windows", datatype="FP32", shape=WINDOWS.shape
    ).contents.fp32_contents.extend(WINDOWS.flat)
    with grpc.insecure_channel(server.address) as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert response.raw_output_contents == [
        toy_model().run("recognizer", {"windows": WINDOWS})["novelty"].tobytes()
    ]


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ("teacher", {"windows": WINDOWS}, "the models are"),
        ("recognizer", {"input": WINDOWS}, "takes windows"),
        ("recognizer", {"windows": WINDOWS[:, :5]}, "must be float32"),
        ("recognizer", {"windows": WINDOWS.astype(float)}, "cannot be FP64"),
        ("recognizer", {"windows": WINDOWS * np.float32("nan")}, "not finite"),
        ("recognizer", {"windows": -WINDOWS}, "does not allow speed"),
        ("generator", {"noise": WINDOWS, "label": np.full(5, 7, np.int32)}, "from 0 to 6"),
    ],
)
def test_a_bad_request_is_told_why(client, model, inputs, message):
    with pytest.raises(InferenceServerException, match=message):
        infer(client, model, inputs)


def test_reflection_describes_every_service(server):
    with grpc.insecure_channel(server.address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        services = database.get_services()
        assert {
            "iderdl.v1.Recognition",
            "inference.GRPCInferenceService",
            "grpc.health.v1.Health",
        } < set(services)
        assert all(database.FindFileContainingSymbol(service).service for service in services)
