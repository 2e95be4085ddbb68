"""The routes, and the life of one request."""

import asyncio
import json
import socket
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from edgellm.device import Device
from edgellm.errors import EdgellmError
from edgellm.progress import Progress
from edgellm.server.access import Access
from edgellm.server.errors import ApiError
from edgellm.server.fields import Fields
from edgellm.server.worker import Worker

_HEALTH = "/health"
_MAX_CONNECTIONS = 256  # beyond the queue's
_BODY_TIMEOUT_S = 30
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # for nginx
]


class Job(Protocol):
    streams: bool

    def steps(self, device: Device) -> Iterator[Any]:
        """The chunks of a stream, or else one whole response. None is a chance to give up."""


@dataclass(frozen=True)
class Service:
    jobs: dict[str, Callable[[Fields], Job]]  # by route
    worker: Worker
    access: Access
    name: str
    takes_any_name: bool
    context: int
    max_body_bytes: int
    max_queue: int
    log: Progress

    def check_name(self, name: Any) -> None:
        if not self.takes_any_name and name not in (None, self.name):
            raise _no_model(name, self.name)


def run(service: Service, listener: socket.socket) -> None:
    """Until it is interrupted."""
    config = uvicorn.Config(
        make_app(service),
        loop="asyncio",
        http="h11",
        ws="none",
        log_level="error",
        proxy_headers=False,
        limit_concurrency=service.max_queue + _MAX_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])


def make_app(service: Service) -> ASGIApp:
    worker, access = service.worker, service.access
    model = {"id": service.name, "object": "model", "created": int(time.time())}
    model |= {"owned_by": "edgellm", "max_model_len": service.context}

    async def health(request: Request) -> Response:
        device = worker.runner.device
        state: dict[str, Any] = {
            "status": "ok" if device else "restarting",
            "requests": worker.n_requests,
        }
        state |= {"restarts": worker.runner.restarts, "backend": device and device.info.backend}
        return _json(state, 200 if device else 503)

    async def models(request: Request) -> Response:
        if (name := request.path_params.get("name")) is None:
            return _json({"object": "list", "data": [model]})
        return _json(model) if name == service.name else _error(_no_model(name, service.name))

    async def unrouted(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        message = f"There is no route for {request.method} {request.url.path[:200]}."
        return _error(ApiError(error.status_code, message, code="unknown_url"))

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        watching = asyncio.create_task(worker.watch())
        yield
        watching.cancel()

    routes = [
        Route(_HEALTH, health),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
        *(
            Route(path, _Post(service, read), methods=["POST"])
            for path, read in service.jobs.items()
        ),
    ]
    routed = Starlette(
        routes=routes, exception_handlers={HTTPException: unrouted}, lifespan=lifespan
    )

    def check_key(scope: Scope) -> None:
        if scope["path"] != _HEALTH:
            access.check_key(Headers(scope=scope))

    shared = CORSMiddleware(
        _guarded(routed, check_key),
        allow_origins=access.origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
    )
    return _guarded(shared, lambda scope: access.check_source(Headers(scope=scope)))


def _guarded(app: ASGIApp, check: Callable[[Scope], None]) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] == "http":
                check(scope)
        except ApiError as error:
            await _error(error)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


class _Post:
    """A stream's headers wait for its first chunk, so that an error before that has its status."""

    def __init__(self, service: Service, read: Callable[[Fields], Job]) -> None:
        self._service, self._read = service, read

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        worker, is_streaming = self._service.worker, False

        async def send_events(*events: str, more: bool = True) -> None:
            nonlocal is_streaming
            if not is_streaming:
                await send(
                    {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}
                )
            is_streaming = True
            body = "".join(f"data: {data}\n\n" for data in events).encode()
            await send({"type": "http.response.body", "body": body, "more_body": more})

        try:
            body = await self._body(Request(scope, receive))
            with worker.place():
                job = await worker.prepare(lambda: self._job(body))
                results: asyncio.Queue[Any] = asyncio.Queue()
                running = asyncio.create_task(worker.run(job.steps, results.put_nowait))
                leaving = asyncio.ensure_future(receive())  # after the body, only a disconnect
                leaving.add_done_callback(lambda _: running.cancel())
                running.add_done_callback(lambda _: results.put_nowait(None))
                try:
                    while (batch := await results.get()) is not None:
                        if job.streams:
                            await send_events(*map(_dumps, batch))
                        else:
                            await _json(batch[0])(scope, receive, send)
                finally:
                    leaving.cancel()
                if not running.cancelled():
                    running.result()
                    if job.streams:
                        await send_events("[DONE]", more=False)
        except ClientDisconnect:
            pass
        except Exception as cause:
            if not isinstance(cause, ApiError | EdgellmError):
                self._service.log.warn(traceback.format_exc())
            if is_streaming:
                await send_events(_dumps(ApiError.of(cause).body), more=False)
            else:
                await _error(ApiError.of(cause))(scope, receive, send)

    def _job(self, body: bytearray) -> Job:
        fields = Fields(body)
        self._service.check_name(fields.take("model", None, str))
        return self._read(fields)

    async def _body(self, request: Request) -> bytearray:
        limit, body = self._service.max_body_bytes, bytearray()
        message = f"The body is over {limit:,} bytes. Shorten it, or raise --max-body."
        too_large = ApiError(413, message, code="request_too_large")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large

        async def read() -> None:
            async for piece in request.stream():
                body.extend(piece)
                if len(body) > limit:
                    raise too_large

        try:
            await asyncio.wait_for(read(), _BODY_TIMEOUT_S)
        except asyncio.TimeoutError:  # noqa: UP041 (a class of its own in Python 3.10)
            raise ApiError(408, f"The body did not arrive within {_BODY_TIMEOUT_S} s.") from None
        return body


def _no_model(name: str, own: str) -> ApiError:
    message = f"There is no model called {name[:100]!r}. This server has {own!r}."
    return ApiError(404, message, "model", "model_not_found")


_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _json(value: Any, status: int = 200) -> Response:
    return Response(_dumps(value), status, media_type="application/json")


def _error(error: ApiError) -> Response:
    response = _json(error.body, error.status)
    if error.status in (429, 503):
        response.headers["retry-after"] = "1"
    return response
