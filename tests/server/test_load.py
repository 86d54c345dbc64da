"""Many clients at once: batches, limits, clients that leave, the key, and stopping."""

import concurrent.futures
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time

import bert_tf
from bert_tf.server import app, token_limit
from bert_tf.server.listening import listen
from bert_tf.server.options import Address
from tests.conftest import ROOT
from tests.export.test_onnx_model import MODELS, RELEASED, assert_alike
from tests.server.conftest import Client

MODEL, GOOD = RELEASED / "classification", {"inputs": ["good"]}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def busy(server):
    """The model is held within a first request. Gives the number of examples in each batch after that."""
    run, free, sizes = server.model.run, threading.Event(), []

    def held(examples, *more):
        sizes.append(len(examples))
        assert free.wait(60)
        return run(examples, *more)

    server.model.run = held
    first = server.send("/predict", {"inputs": [server.model.task.row_format.sample]})
    wait_until(lambda: sizes)
    sizes.clear()
    try:
        yield sizes
    finally:
        free.set()
    assert server.read(first)[0] == 200


def queued(server, bodies):
    """In this order, behind the request that holds the model."""
    connections = []
    for body in bodies:
        before = server.app.batcher._arrivals.qsize()
        connections.append(server.send("/predict", body))
        wait_until(lambda: server.app.batcher._arrivals.qsize() > before)  # noqa: B023
    return connections


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(serving):
    server = serving(MODELS / "multiple_choice")
    rows = [{"context": "the film", "choices": ["good", "bad", "好 差", "film"][:n]} for n in (2, 4, 1, 3)]
    with busy(server) as sizes:
        connections = queued(server, [{"inputs": [row]} for row in rows])
    statuses, replies = zip(*map(server.read, connections), strict=True)
    assert statuses == (200, 200, 422, 200) and sizes == [3]
    expected = bert_tf.load(MODELS / "multiple_choice").predict([rows[0], rows[1], rows[3]])
    assert_alike([replies[n][0] for n in (0, 1, 3)], expected)


def test_a_request_that_is_joined_with_a_wider_one_and_then_runs_alone_keeps_its_answers(serving):
    server, folder = serving(MODELS / "multiple_choice", max_batch_tokens=40), MODELS / "multiple_choice"
    narrow, wide = ({"context": "the", "choices": ["good", "bad", "好", "film"][:n]} for n in (2, 4))
    with busy(server) as sizes:
        connections = queued(server, [{"inputs": [narrow] * 5}, {"inputs": [wide]}])
    replies = [server.read(own)[1] for own in connections]
    assert sizes == [2 + 1, 3]
    assert_alike([*replies[0], *replies[1]], bert_tf.load(folder).predict([narrow] * 5 + [wide]))


def test_one_large_request_ends_first_where_equal_shares_would_end_all_of_them_last(serving):
    server, ended = serving(MODEL, max_batch_tokens=36), []
    answers = server.model.answers
    with busy(server) as sizes:
        connections = queued(server, [{"inputs": ["good"] * 24}] * 4)  # 8 batches of 12
        server.model.answers = lambda *own: ended.append(len(sizes)) or answers(*own)
    assert [server.read(own)[0] for own in connections] == [200] * 4 and ended[1] == 4 and ended[-1] >= 8


def test_a_fault_while_running_fails_only_its_request_and_its_text_is_not_logged(serving, said):
    server = serving(MODEL)

    def fragile(examples, *more, run=server.model.run):
        if 4 in examples.lengths:
            raise GeneratorExit("the user's text"[::-1])  # which is no Exception
        return run(examples, *more)

    server.model.run = fragile
    with busy(server):
        connections = queued(server, [GOOD, {"inputs": ["good good"]}, GOOD])
    assert [server.read(own)[0] for own in connections] == [200, 500, 200]
    assert "in fragile" in said() and "txet" not in said()


def test_a_large_request_shares_batches_by_tokens_and_does_not_hold_up_a_small_one(serving):
    server = serving(MODEL, max_batch_tokens=30)
    with busy(server) as sizes:
        large, small = queued(server, [{"inputs": ["good"] * 26}, GOOD])  # of 3 tokens each
    assert len(server.read(large)[1]) == 26 and len(server.read(small)[1]) == 1
    assert sizes == [5 + 1, 10, 10, 1]


def test_a_client_that_leaves_frees_its_place_and_is_not_run(serving):
    server = serving(MODEL, max_queue=3)
    with busy(server) as sizes:
        leaving, staying = queued(server, [{"inputs": ["good"] * 7}, GOOD])
        assert server.ask("/predict", GOOD)[0] == 429
        assert server.ask("/health") == (200, {"ready": True})
        leaving.close()
        wait_until(lambda: server.metric('requests_total{route="/predict",status="499"}') == 1)
        assert server.metric("queue_requests") == 2
    assert server.read(staying)[0] == 200 and sizes == [1]


def test_too_much_gets_413_at_once(serving):
    server = serving(MODELS / "pretraining", max_rows=40, max_body_bytes=500)
    with busy(server):
        assert server.ask("/predict", {"inputs": ["[MASK]"] * 41})[0] == 413
        assert server.ask("/predict", {"inputs": ["[MASK]" * 33]})[0] == 413
        assert server.ask("/predict", {"inputs": ["[MASK]" * 21] * 2})[0] == 413
        assert server.ask("/predict", b"", **{"Content-Length": "501"})[0] == 413  # which never comes
        assert server.ask("/predict", iter([b" " * 300] * 2))[0] == 413  # in chunks, with no length
        assert server.ask("/predict", bytes(50_000_000), Connection="close")[0] == 413  # as urllib sends it
    assert server.ask("/predict", json.dumps({"inputs": ["[MASK]"] * 40}).ljust(500))[0] == 200
    assert server.ask("/info")[1]["limits"].items() >= {"max_rows": 40, "max_body_bytes": 500}.items()


def test_windows_and_choices_count_by_their_tokens(serving, monkeypatch):
    passage = {"question": "good ?", "context": "the film " * 200}
    assert serving(MODELS / "question_answering", max_rows=4).ask("/predict", {"inputs": [passage]})[0] == 413
    monkeypatch.setattr(token_limit, "EXAMPLE_TOKENS", 100)
    question = {"context": "the film " * 9, "choices": ["good"] * 9}
    assert serving(MODELS / "multiple_choice").ask("/predict", {"inputs": [question]})[0] == 413


def test_a_stalled_upload_loses_its_place(serving, monkeypatch):
    monkeypatch.setattr(app, "UPLOAD_SECONDS", 0.05)
    server = serving(MODEL, max_queue=1)
    assert server.ask("/predict", b"{", **{"Content-Length": "9"})[0] == 408
    assert server.ask("/predict", GOOD)[0] == 200


def test_no_answer_goes_to_another_client(serving):
    server = serving(MODEL, lanes=2, max_batch_tokens=40)
    requests = [[f"{'good ' * (n % 7)}{'bad ' * k}" for k in range(1 + n % 5)] for n in range(200)]
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda rows: server.ask("/predict", {"inputs": rows})[1], requests))
    assert_alike(replies, list(map(bert_tf.load(MODEL).predict, requests)))


def test_the_key_guards_all_but_health_and_the_page(serving):
    server, bodies = serving(MODEL, api_key="key"), {"/predict": GOOD, "/info": None, "/metrics": None}
    for path, body in bodies.items():
        for given, status in [("", 401), ("Bearer ke", 401), ("Bearer kéy", 401), ("key", 401), ("bearer key", 200)]:
            assert server.ask(path, body, Authorization=given)[0] == status
    assert [server.ask(path)[0] for path in ("/health", "/", "/other", "/predict")] == [200, 200, 404, 405]


def test_wrong_flags_are_refused_before_a_model_is_looked_for(cli):
    with listen(Address(port=0)) as taken:
        assert "another --port" in cli("serve", model="absent", port=taken.getsockname()[1], status=2).err
    assert "let everyone in" in cli("serve", model="absent", api_key="", status=2).err
    assert "line end" in cli("serve", model="absent", api_key="key\n", status=2).err


def test_the_command_listens_on_loopback_logs_no_text_and_finishes_what_it_accepted():
    script = """
import sys, bert_tf.tasks.examples as examples, run_scripts.cli as cli
examples.text_field = lambda row, *more, real=examples.text_field: cli.command.log.warning(row) or real(row, *more)
sys.exit(cli.main() or "tensorflow" in sys.modules)
"""
    command, key = (
        [sys.executable, "-c", script, "serve", f"--model={MODEL}", "--port=0"],
        {"Authorization": "Bearer k"},
    )
    environment = os.environ | {"BERT_TF_API_KEY": "k"}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "Serving" in line)
            client = Client(int(re.search(r"http://127.0.0.1:(\d+)", line)[1]))
            assert client.ask("/predict", GOOD)[0] == 401
            assert client.ask("/predict?secret", {"inputs": [{"text": ["secret"]}]}, **key)[0] == 422
            body = json.dumps({"inputs": ["secret"] * 50}).encode()
            accepted = client.send("/predict", body[:9], **key, **{"Content-Length": str(len(body))})
            wait_until(lambda: "queue_requests 1" in client.ask("/metrics", **key)[1])

            process.send_signal(signal.SIGTERM)
            wait_until(lambda: is_closed(client.port))
            accepted.send(body[9:])
            assert len(client.read(accepted)[1]) == 50
            assert process.wait(60) == 0 and process.stderr.read() == "Stopped.\n"
        finally:
            process.kill()


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0
