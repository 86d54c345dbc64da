"""The ASGI application. It enforces access and limits, handles disconnects and errors, and records metrics."""

import asyncio
import contextlib
import dataclasses
import importlib.resources
import json
import math
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from bert_tf import InputError, __version__, files, log
from bert_tf.runtime.runner import Runner
from bert_tf.server.access import Access
from bert_tf.server.batcher import Batcher, Plan, Work
from bert_tf.server.fields import Body
from bert_tf.server.metrics import Metrics
from bert_tf.server.options import MASKS_OR_CHOICES, Limits
from bert_tf.server.routes import Routes
from bert_tf.server.token_limit import TooLarge

server_log = log.getChild("server")  # separate from the library's log, which may quote a user's text

UPLOAD_SECONDS = 30  # so that a stalled client holds neither a place in the queue nor the shutdown
_CLIENT_LEFT = 499  # nginx's status, which only the metrics see
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"
_ERROR_CODES = {
    401: "invalid_api_key",
    403: "forbidden_host",
    404: "not_found",
    405: "method_not_allowed",
    408: "request_timeout",
    413: "request_too_large",
    422: "invalid_value",
    429: "rate_limit_exceeded",
    500: "internal_error",
}
_ERROR_TYPES = {429: "rate_limit_error", 500: "server_error"}
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


class App:
    def __init__(self, model: Runner, name: str, limits: Limits, access: Access) -> None:
        self._model, self._name, self._limits, self._access = model, name, limits, access
        self._routes, self._accepted = Routes(model, name, limits.max_rows), 0
        self._metrics = Metrics(lambda: self._accepted)
        self.batcher = Batcher(limits.max_batch_tokens, self._metrics.batch_tokens.observe, model.lanes)
        self._posts: dict[str, Callable[[Body], Plan | None]] = {
            "/predict": self._routes.predict,
            "/v1/embeddings": self._routes.embeddings,
            # Cohere's clients call these.
            **dict.fromkeys(("/rerank", "/v1/rerank", "/v2/rerank"), self._routes.rerank),
        }
        self._gets: dict[str, Callable[[Request], Response]] = {
            "/": _page,
            "/health": lambda _: _json({"ready": self.batcher.is_alive}, 200 if self.batcher.is_alive else 503),
            "/info": self._info,
            "/metrics": lambda _: self._metrics.response(),
            "/v1/models": lambda _: _json({"object": "list", "data": [self._routes.model_entry()]}),
            "/v1/models/{name:path}": self._model_entry,
        }
        routes = [Route(path, self._endpoint(path), methods=["POST"]) for path in self._posts]
        routes += [Route(path, self._endpoint(path)) for path in self._gets]
        self.asgi = Starlette(routes=routes, exception_handlers={HTTPException: lambda _, error: _failure(error)})

    def warm_up(self) -> None:
        """Runs one request, so that no client waits for tracing and a broken model fails at startup."""
        self.batcher.submit(self._routes.trial()).result()

    def _endpoint(self, path: str) -> Callable[[Request], Any]:
        async def endpoint(request: Request) -> ASGIApp:
            started, request.state.is_sending = time.perf_counter(), request.method == "POST"
            try:
                self._access.check_site(request)
                if path not in ("/", "/health"):  # these reveal nothing about the model
                    self._access.check_key(request)
                response = await self._post(request, path) if path in self._posts else self._gets[path](request)
            except Exception as error:
                response = _failure(error)
            self._metrics.requests.labels(path, response.status_code).inc()
            self._metrics.seconds.labels(path).observe(time.perf_counter() - started)
            return _lingering(response) if request.state.is_sending else response

        return endpoint

    async def _post(self, request: Request, path: str) -> Response:
        self._check_size(int(request.headers.get("content-length", 0)))
        if self._accepted >= self._limits.max_queue:
            message = f"{self._accepted:,} requests are waiting, which is the limit. Try again shortly."
            raise HTTPException(429, message, {"Retry-After": "1"})
        self._accepted += 1
        try:
            plan = self._posts[path](_parsed(await self._read(request)))
            return await self._run_unless_disconnected(request, _with_json_reply(plan)) if plan else _json([])
        finally:
            self._accepted -= 1

    def _check_size(self, size: int) -> None:
        if size > self._limits.max_body_bytes:
            raise TooLarge(f"The body has more than {self._limits.max_body_bytes:,} bytes. Send it in parts.")

    async def _read(self, request: Request) -> bytearray:
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                while request.state.is_sending:
                    message = await request.receive()
                    request.state.is_sending = message.get("more_body", False)
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    body += message["body"]
                    self._check_size(len(body))
        except TimeoutError:
            request.state.is_sending = False
            raise HTTPException(408, f"The body took over {UPLOAD_SECONDS} seconds.", {"Connection": "close"}) from None
        return body

    async def _run_unless_disconnected(self, request: Request, plan: Plan) -> Response:
        reply = asyncio.wrap_future(self.batcher.submit(plan))
        left = asyncio.ensure_future(request.receive())  # after the body, only a disconnection can come
        try:
            await asyncio.wait([reply, left], return_when=asyncio.FIRST_COMPLETED)
            if not reply.done():
                raise ClientDisconnect
            return reply.result()
        finally:
            reply.cancel()
            left.cancel()

    def _info(self, request: Request) -> Response:
        task, (route, body) = self._model.task, self._routes.sample()
        limits = {"max_seq_length": task.max_seq_length, "max_masks_or_choices": MASKS_OR_CHOICES}
        return _json({
            "model": self._name,
            "task": task.name,
            "labels": task.settings().get("labels", ()),
            "runtime": self._model.runtime,
            "version": __version__,
            "limits": dataclasses.asdict(self._limits) | limits,
            "example": {"route": route, "body": body},
        })  # fmt: skip

    def _model_entry(self, request: Request) -> Response:
        if request.path_params["name"] != self._name:
            raise HTTPException(404, f"This server has one model, {self._name!r}.")
        return _json(self._routes.model_entry())


def _page(request: Request) -> Response:
    page = importlib.resources.files(__package__).joinpath("page.html").read_bytes()
    return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})


def _lingering(response: Response) -> ASGIApp:
    """Replies at once, then drains the body, since closing on a client that is still sending loses the reply."""

    async def reply(scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
        await send({"type": "http.response.body", "body": response.body, "more_body": True})
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(UPLOAD_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})

    return reply


def _parsed(body: bytearray) -> Body:
    def finite(text: str) -> float:  # a row's id is echoed in the reply, and JSON has no NaN
        if not math.isfinite(number := float(text)):
            raise ValueError(f"{text:.20} is not a finite number")
        return number

    try:
        parsed = json.loads(body, parse_float=finite, parse_constant=finite)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not JSON in UTF-8 ({error}).") from None
    if not isinstance(parsed, dict):
        raise InputError('The body must be a JSON object, as in {"inputs": ["A text."]}.')
    return parsed


def _with_json_reply(plan: Plan) -> Plan:
    """Moves the reply's JSON encoding from the event loop to the batcher's threads."""

    def tokenize() -> Work:
        work = plan.tokenize()
        return work._replace(reply=lambda predictions: _json(work.reply(predictions)))

    return plan._replace(tokenize=tokenize)


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(files.encode(_encoded(content)), status, headers, "application/json")


def _encoded(content: Any) -> str:
    """Encodes a list one item at a time, since the JSON encoder holds the GIL for a whole call."""
    if isinstance(content, list):
        return "[" + ",".join(map(_ENCODER.encode, content)) + "]"
    if isinstance(content, dict):
        return "{" + ",".join(f"{_ENCODER.encode(name)}:{_encoded(value)}" for name, value in content.items()) + "}"
    return _ENCODER.encode(content)


def _failure(error: Exception) -> Response:
    """Returns the error in OpenAI's format, so that OpenAI's client shows the message."""

    def reply(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
        kind, code = _ERROR_TYPES.get(status, "invalid_request_error"), _ERROR_CODES.get(status)
        return _json({"error": {"message": message, "type": kind, "param": None, "code": code}}, status, headers)

    if isinstance(error, HTTPException):
        return reply(error.status_code, error.detail, error.headers)
    if isinstance(error, InputError):
        return reply(413 if isinstance(error, TooLarge) else 422, str(error))
    if isinstance(error, ClientDisconnect):
        return reply(_CLIENT_LEFT, "The client left.")
    # Log the traceback but not the message, which may quote a user's text.
    name = type(error).__name__
    server_log.error(f"A request failed with {name}:\n{''.join(traceback.format_tb(error.__traceback__))}")
    return reply(500, f"The server failed with {name}. Its log says where.")
