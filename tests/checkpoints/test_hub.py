"""Loading from a hub of our own on loopback, which changes, refuses and hangs."""

import hashlib
import http.server
import json
import threading

import pytest
from huggingface_hub import constants

from bert_tf import InputError
from bert_tf.checkpoints import hub
from bert_tf.checkpoints.resolving import resolve
from tests import toys

OLD, NEW = "a" * 40, "b" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked.append(self.path)
        server.awake.wait()
        commit, _, name = self.path.partition("/resolve/")[2].partition("/")
        folder = server.commits[commit := server.main if commit in ("", "main") else commit]
        info = {"id": "me/toy", "sha": commit, "siblings": [{"rfilename": path.name} for path in folder.iterdir()]}
        content = (folder / name).read_bytes() if name else json.dumps(info).encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits, server.main, server.asked, server.awake = {}, OLD, [], threading.Event()
        for blocks, commit in enumerate((OLD, NEW), 1):
            toys.model(num_hidden_layers=blocks).save(server.commits.setdefault(commit, tmp_path / commit))
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
        }.items():
            monkeypatch.setattr(constants, name, value)
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.awake.set()
        server.shutdown()


def blocks(checkpoint):
    """By the config, and by the weights."""
    return checkpoint.config.num_hidden_layers, sum(name.endswith("query.bias") for name in checkpoint.weights)


def test_one_load_reads_one_commit_and_the_cache_keeps_a_whole_one(server, monkeypatch):
    begun = resolve("me/toy")
    server.main = NEW
    assert blocks(begun) == (1, 1)
    assert resolve("me/toy").config.num_hidden_layers == 2  # without its weights
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        server.asked.clear()
        assert blocks(resolve("me/toy")) == (1, 1) and server.asked == []
    assert blocks(resolve("me/toy")) == (2, 2)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert blocks(resolve("me/toy")) == (2, 2)


def test_a_hub_that_hangs_is_asked_once_and_then_the_cache_serves(server, monkeypatch, said):
    assert blocks(resolve("me/toy")) == (1, 1)
    server.awake.clear()
    server.asked.clear()
    monkeypatch.setattr(hub, "_PATIENCE_WITH_A_COPY", 0.5)
    assert blocks(resolve("me/toy")) == (1, 1)
    assert len(server.asked) <= 1 and "HF_HUB_OFFLINE=1" in said()


def test_a_hub_that_refuses_is_not_tried_again(server, monkeypatch):
    assert blocks(resolve("me/toy")) == (1, 1)
    server.shutdown()
    server.server_close()
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waits to try again"))
    assert blocks(resolve("me/toy")) == (1, 1)
    with pytest.raises(InputError, match="HF_ENDPOINT"):
        resolve("me/other")
