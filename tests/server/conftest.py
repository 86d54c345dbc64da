"""A real server on loopback, in a thread of the test's process."""

import contextlib
import http.client
import json
import threading

import pytest

from bert_tf.checkpoints.resolving import resolve
from bert_tf.runtime import loading
from bert_tf.server.access import Access
from bert_tf.server.app import App
from bert_tf.server.listening import http_server, listen
from bert_tf.server.options import Address, Limits
from bert_tf.tasks.registry import task_of


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, path, body=None, **headers):
        """The connection, whose reply has not been read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        raw = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, raw, headers)
        return connection

    @staticmethod
    def read(connection):
        with contextlib.closing(connection):
            response = connection.getresponse()
            is_json = response.headers["content-type"] == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def ask(self, path, body=None, **headers):
        return self.read(self.send(path, body, **headers))

    def metric(self, name):
        lines = (line.rpartition(" ") for line in self.ask("/metrics")[1].splitlines())
        return next((float(value) for own, _, value in lines if own == f"bert_tf_{name}"), 0)


@pytest.fixture
def serving():
    """Starts a server for a model's folder. Its client has the `model` too."""

    def start(folder, api_key=None, lanes=1, allowed_hosts=(), **limits):
        checkpoint = resolve(folder)
        model = loading.trained(checkpoint, task_of(checkpoint))
        model.lanes = lanes  # with one, a test knows the order
        address = Address(port=0, allowed_hosts=allowed_hosts)
        app, listener = App(model, "toy", Limits(**limits), Access(address, api_key)), listen(address)
        stack.callback(app.batcher.close)
        server = http_server(app)
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        client = Client(listener.getsockname()[1])
        client.model, client.app = model, app
        return client

    with contextlib.ExitStack() as stack:
        yield start
