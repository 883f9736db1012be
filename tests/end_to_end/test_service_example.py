"""The FastAPI example reloads under load, and answers 503 when its queue is full."""

import runpy
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from support import toy_models as toy
from support.batches import HOOKED, PATIENCE, Gate, hook_options
from support.processes import ROOT

pytestmark = pytest.mark.fastapi


def client_of(path, **options):
    from fastapi.testclient import TestClient

    create_app = runpy.run_path(str(ROOT / "examples" / "service.py"))["create_app"]
    return TestClient(create_app(str(path), **options))


def test_no_request_fails_while_the_model_is_swapped(tmp_path):
    path, done = tmp_path / "model.tflite", threading.Event()
    versions = {2: toy.quantized(shape=(1, 2)), 1: toy.identity(shape=(1, 2))}
    path.write_bytes(versions[1])

    def ask():
        answer = client.post("/predict", json=[[1, 2]])
        assert answer.status_code == 200
        return answer.json()["outputs"][0][0]

    def load():
        while not done.is_set():
            assert ask() in ([1, 2], [2, 4])

    with client_of(path) as client, ThreadPoolExecutor(3) as threads:
        users = [threads.submit(load) for _ in range(3)]
        try:
            for factor in [2, 1] * 5:
                path.write_bytes(versions[factor])
                assert client.post("/reload").json() == {"inputs": {"x": [1, 2]}}
                assert ask() == [factor, 2 * factor]
            path.write_bytes(versions[2][:100])
            assert client.post("/reload").status_code == 409
            assert ask() == [1, 2]
            assert client.post("/predict", json=[[1, 2, 3]]).status_code == 422
            assert client.post("/predict", json=[["a", None]]).status_code == 422
        finally:
            done.set()
        assert [user.exception() for user in users] == [None] * 3


def test_requests_beyond_the_queue_get_503(tmp_path):
    path, gate = tmp_path / "model.tflite", Gate()
    path.write_bytes(HOOKED)
    options = {"workers": 1, "max_queue": 2, **hook_options(gate)}
    with client_of(path, **options) as client, ThreadPoolExecutor(5) as threads:
        requests = [threads.submit(client.post, "/predict", json=[[1, 2]]) for _ in range(5)]
        answers = (request.result() for request in as_completed(requests, PATIENCE))
        try:
            assert [next(answers).status_code for _ in range(2)] == [503] * 2
        finally:
            gate.open()
        assert [answer.json() for answer in answers] == [{"outputs": [[[2, 4]]]}] * 3
