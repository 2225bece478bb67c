"""`/predict`, the limits, the metrics, and a server's life."""

import contextlib
import gzip
import shutil
import signal
import socket
import subprocess
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import jctr
from jctr.serving.server.model import Model
from tests import helpers
from tests.serving import cases
from tests.serving.server.harness import ROW, client_of, metric, running, until


def post(client, *rows, **more):
    return client.post("/predict", json={"rows": rows, **more})


def scores(client, *rows, **more):
    return post(client, *rows, **more).raise_for_status().json()["probability"]


@contextlib.contextmanager
def held_up(monkeypatch, client):
    """A block in which the scoring thread is busy with a request."""
    entered, go, score = threading.Event(), threading.Event(), Model.score

    def slow(*arguments):
        entered.set()
        go.wait(120)
        return score(*arguments)

    monkeypatch.setattr(Model, "score", slow)
    with ThreadPoolExecutor(16) as pool:
        pool.submit(post, client, ROW)
        entered.wait(120)
        try:
            yield pool
        finally:
            go.set()


def test_every_size_scores_as_predict_does_and_compiles_nothing(client, predictor, caplog):
    rows, sizes = cases.new_rows(1500).to_pylist(), [0, 1, 3, 50, 1500]
    wanted = predictor.predict(rows)
    jax.config.update("jax_log_compiles", True)
    try:
        for size in sizes:
            np.testing.assert_allclose(scores(client, *rows[:size]), wanted[:size], atol=1e-6)
    finally:
        jax.config.update("jax_log_compiles", False)
    assert "ompil" not in caplog.text


def test_a_context_stands_for_a_value_in_each_row(client):
    shared = {name: value for name, value in ROW.items() if name != "item"}
    want = scores(client, ROW, ROW | {"item": 5})
    assert scores(client, {"item": 4}, {"item": 5}, context=shared) == want != want[::-1]
    assert scores(client, {}, context=ROW) == pytest.approx(want[:1], abs=1e-6)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"rows": [ROW, ROW | {"price": "dear"}]}, "row 2, column 'price': 'dear'"),
        ({"rows": [ROW | {"user": [1, 2]}]}, "row 1, column 'user'"),
        ({"rows": [ROW, 7]}, "row 2: 7 is not an object"),
        ({"rows": [{"user": 1}]}, "no column 'price'"),
        ({"rows": [ROW], "context": {"user": 1}}, "'user' is both in the context and in the rows"),
        ({"rows": [ROW], "contxt": {}}, "has the key 'contxt'"),
        ({"rows": "train.csv"}, "has another form"),
        ([ROW], "not an object"),
        (b'{"rows": [', "not JSON"),
        (b"\xff", "not JSON"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
        (rb'{"rows": [{"user": 1, "item": "\ud800", "price": 1, "tags": []}]}', "column 'item'"),
    ],
)
def test_a_malformed_request_gets_400(client, body, message):
    answer = client.post("/predict", **{"content" if isinstance(body, bytes) else "json": body})
    assert answer.status_code == 400 and message in answer.json()["error"]


def test_waiting_requests_share_a_call_but_no_mistake_and_one_too_many_gets_503(
    client, predictor, monkeypatch
):
    rows = [ROW | {"user": user} for user in (1, "2", 3.0, None, 2**60)]
    bad = [ROW | {"price": "dear"}, {"user": 1}, ROW | {"user": 1e17}]
    batches = metric(client, "jctr_batch_requests_count")
    with held_up(monkeypatch, client) as pool:
        answers = [pool.submit(post, client, row) for row in rows + bad]
        until(lambda: metric(client, "jctr_queue_requests") == 8)
        refused = post(client, ROW)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert [answer.result().status_code for answer in answers] == [200] * 5 + [400] * 3
    assert "row 1, column 'price'" in answers[5].result().json()["error"]
    got = [answer.result().json()["probability"] for answer in answers[:5]]
    np.testing.assert_allclose(got, [predictor.predict([row]) for row in rows], atol=1e-6)
    assert metric(client, "jctr_batch_requests_count") == batches + 2


def test_large_bodies_under_way_are_bounded_together(client, monkeypatch):
    large = ROW | {"unused": "x" * 250_000}
    with held_up(monkeypatch, client) as pool:
        answers = [pool.submit(post, client, large) for _ in range(4)]
        until(lambda: metric(client, "jctr_queue_requests") == 4)
        assert post(client, large).status_code == 503
    assert all(answer.result().is_success for answer in answers) and post(client, large).is_success


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"content": bytes(2**18 + 1)}, "The body is over"),
        ({"content": iter([bytes(2**17)] * 3)}, "The body is over"),
        ({"content": gzip.compress(bytes(2**24)), "headers": {"content-encoding": "gzip"}}, "body"),
        ({"json": {"rows": [ROW] * 2001}}, "Send 2,000 at most"),
        ({"json": {"rows": [{str(n): 1} for n in range(300)]}}, "300 rows of 300 columns"),
        ({"json": {"rows": [{}] * 1000, "context": {"tags": [1] * 300}}}, "The context, once"),
    ],
)
def test_too_much_gets_413(client, options, message):
    answer = client.post("/predict", **options)
    assert answer.status_code == 413 and message in answer.json()["error"]


def begun(client, length):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), 60)
    connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % length)
    return connection


@pytest.mark.parametrize(("length", "status"), [(10**10, b"413"), (10, b"408")])
def test_a_body_that_never_comes_is_answered(client, length, status):
    with begun(client, length) as connection:
        assert connection.recv(100).split()[1] == status


def test_metrics_count_requests_and_show_drift(client):
    names = "requests_total", "request_seconds_count", "rows_total", "drift_hits_total"
    labels = {"status": "400"}, {}, {}, {"check": "above", "column": "price"}

    def counts():
        return np.array(
            [metric(client, f"jctr_{n}", **own) for n, own in zip(names, labels, strict=True)]
        )

    scores(client, *[{"item": 4}] * 1000, context={"user": None, "price": None, "tags": [1]})
    assert not metric(client, "jctr_drift_warning", check="missing")  # it is just one user
    before = counts()
    post(client, {})
    scores(client, *[ROW | {"price": 1e5, "item": 777}] * 1000)
    assert (counts() - before).tolist() == [1, 1, 1000, 1000]
    assert metric(client, "jctr_drift_usual", **labels[3]) < 0.05
    for check, column in ("range", "price"), ("unseen", "item"):
        assert metric(client, "jctr_drift_warning", check=check, column=column) == 1


@pytest.mark.slow
def test_it_gets_ready_takes_up_a_new_export_and_keeps_it_if_the_next_is_broken(
    run, predictor, copy, monkeypatch
):
    state = run.state.replace(tables=jax.tree.map(lambda rows: 9 * rows, run.state.tables))
    other = jctr.Run(**{k: v for k, v in vars(run).items() if k != "_monitor"} | {"state": state})
    old, new = predictor.predict([ROW])[0], other.predict([ROW])[0]
    go, load = threading.Event(), Model.__init__
    weights = []

    def held_back(model, predictor):
        go.wait(120)
        load(model, predictor)
        weights.append(weakref.ref(jax.tree.leaves(predictor._program.args)[0]))

    monkeypatch.setattr(Model, "__init__", held_back)
    with running(copy, wait=False) as client:
        assert client.get("/v2/health/live").is_success
        assert client.get("/v2/health/ready").status_code == post(client, ROW).status_code == 503
        go.set()
        until(lambda: client.get("/v2/health/ready").is_success)
        seen = scores(client, ROW)
        other.export(copy)
        until(lambda: seen.extend(scores(client, ROW)) or seen[-1] != seen[0])
        assert seen == pytest.approx([old] * (len(seen) - 1) + [new], abs=1e-6)
        until(lambda: weights[0]() is None)

        program = (copy / "program.jaxexport").rename(copy.parent / "program")
        until(lambda: metric(client, "jctr_loads_total", result="failed"))
        assert scores(client, ROW) == seen[-1:]
        shutil.move(program, copy / "program.jaxexport")
        until(lambda: metric(client, "jctr_loads_total", result="ok") == 3)


@pytest.mark.exhaustive
def test_several_labels_give_a_list_for_each_row(tmp_path):
    labels = ["click", {"name": "minutes", "task": "regression"}]
    table = helpers.clicks() | {"minutes": np.arange(200.0)}
    run = cases.untrained(cases.config(features={"label": labels}), train=table)
    rows = cases.new_rows(5).to_pylist()
    with running(run.export(tmp_path / "model")) as client:
        np.testing.assert_allclose(scores(client, *rows), run.predict(rows), rtol=1e-5, atol=1e-4)
        assert client.get("/v2/models/model").json()["outputs"][0]["shape"] == [-1, 2]


def test_what_can_t_be_served_ends_the_command(run, copy, command, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: signal.SIG_DFL)
    assert "is not an export" in command("serve", run.folder)[2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in command("serve", copy, "--port", taken.getsockname()[1])[2]
    (copy / "program.jaxexport").write_bytes(b"")
    status, _, err = command("serve", copy, "--port", 0)
    assert status == 2 and "is damaged" in err


@pytest.mark.slow
def test_the_command_listens_on_loopback_and_answers_what_it_has_after_sigterm(exported):
    server = helpers.python("-m", "jctr", "serve", exported, "--port", 0, stderr=subprocess.PIPE)
    try:
        url = next(line for line in server.stderr if "Listening" in line).split()[-1]
        assert url.startswith("http://127.0.0.1:")
        next(line for line in server.stderr if "Ready" in line)
        body = b'{"rows": [{"user": 1, "item": 2, "price": 3, "tags": []}]}'
        with client_of(url) as client, begun(client, len(body)) as connection:
            client.get("/v2/health/live")  # by which time the other's headers have been read
            server.terminate()
            address = client.base_url.host, client.base_url.port
            until(lambda: refuses(address))
            connection.sendall(body)
            assert b'"probability"' in connection.makefile("rb").read()
        assert server.wait(60) == 0
    finally:
        server.kill()
        server.wait()


def refuses(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) != 0
