"""Runs the application on a socket, until it is told to stop."""

import asyncio
import contextlib
import socket

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from bert_tf import InputError
from bert_tf.interrupts import handled_by
from bert_tf.progress import quiet
from bert_tf.runtime.runner import Runner
from bert_tf.server.access import Access
from bert_tf.server.app import App, server_log
from bert_tf.server.options import Address, Limits

_SECONDS_TO_FINISH = 600  # so that a client that never reads its reply cannot block shutdown
HEADER_SECONDS = 10


class _HeaderDeadline(H11Protocol):
    """Closes a connection whose headers do not all arrive in time. uvicorn's timer stops at the first byte.

    It extends the h11 parser, since httptools accepts headers of any size.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_timer = self.loop.call_later(HEADER_SECONDS, self._close_unless_answering)

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._header_timer = self.loop.call_later(HEADER_SECONDS, self._close_unless_answering)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def _close_unless_answering(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


def listen(address: Address) -> socket.socket:
    try:
        listener = socket.create_server((address.host, address.port), family=address.family)
    except OSError as error:
        where = f"{address.host}, port {address.port}"
        raise InputError(f"Cannot listen on {where} ({error}). Choose another --port or --host.") from error
    # asyncio sets this only on sockets that it made. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def http_server(app: App) -> uvicorn.Server:
    config = uvicorn.Config(
        app.asgi,
        http=_HeaderDeadline,
        ws="none",
        lifespan="off",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        log_config=None,
        log_level="error",
        access_log=False,
    )
    return uvicorn.Server(config)


def serve(model: Runner, name: str, address: Address, limits: Limits, access: Access) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the pending requests and returns."""
    app = App(model, name, limits, access)
    with quiet(), contextlib.closing(app.batcher):
        app.warm_up()
        server = http_server(app)
        # uvicorn handles the signals while it runs, and then raises them again.
        with listen(address) as listener, handled_by(lambda *_: setattr(server, "should_exit", True)):
            host, port, *_ = listener.getsockname()
            server_log.info(
                f"Limits: {limits.max_body_bytes:,} bytes and {limits.max_rows:,} rows a request, and "
                f"{limits.max_queue:,} requests waiting."
            )
            where = f"[{host}]" if ":" in host else host
            server_log.info(f"Serving {name} ({model.task.name}, on {model.runtime}) at http://{where}:{port}")
            server.run([listener])
    server_log.info("Stopped.")
