"""Middleware: the API key, the limits on load and size, and errors as JSON."""

import asyncio
import hmac
import logging
import time
import traceback
from collections.abc import Container

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from xlnet_ref.errors import FLAGS, BackendError, XLNetError

from .limits import RefusalError
from .messages import error_response
from .service import Service

PUBLIC = ("/health", "/metrics")
UPLOAD_SECONDS = 60
_CALLER_LEFT = 499  # as nginx logs it
log = logging.getLogger(__name__)
access = logging.getLogger("xlnet_onnx.access")


def refusal_for(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, BackendError):
        log.error("The model failed: %s", error)
        return RefusalError(500, "The model failed on this request. The server's log says why.")
    if isinstance(error, XLNetError):
        return RefusalError(422, str(error))
    # Not its message, which may quote the caller's text.
    log.error("%s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return RefusalError(500, "The server failed on this request. Its log says where.")


class Middleware:
    def __init__(
        self,
        app: ASGIApp,
        service: Service,
        api_key: str | None,
        routes: Container[tuple[str, str]],
    ) -> None:
        self._app, self._limits, self._metrics = app, service.limits, service.metrics
        self._key, self._routes = api_key, routes
        self._running = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        is_work, began = scope["method"] == "POST", time.perf_counter()
        self._metrics.requests.inc(is_work)
        FLAGS.set(None)  # a message names the request's parameters, and not the command's flags
        status = None

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if is_work or path not in PUBLIC:
                self._check_key(Headers(scope=scope))
            await (self._work if is_work else self._app)(scope, receive, noting)
        except ClientDisconnect:
            self._metrics.failures.labels("left").inc()
        except asyncio.CancelledError:  # the time to shut down has run out
            if status is None:
                refusal = RefusalError(503, "The server is shutting down. Send the request again.")
                await error_response(refusal, path)(scope, receive, noting)
        except Exception as error:
            refusal = refusal_for(error)
            self._metrics.failures.labels(refusal.kind).inc(is_work)
            await error_response(refusal, path)(scope, receive, noting)
        else:
            if is_work:
                self._metrics.successes.inc()
                self._metrics.seconds.observe(time.perf_counter() - began)
        finally:
            # Only a route's own path is logged: any other, and a query, may hold a caller's text.
            route = (
                f"{scope['method']} {path}" if (scope["method"], path) in self._routes else "- -"
            )
            client, ms = (scope.get("client") or "-")[0], 1000 * (time.perf_counter() - began)
            access.info("%s %s %s %.0f ms", client, route, status or _CALLER_LEFT, ms)

    def _check_key(self, headers: Headers) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self._key is not None and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.encode("latin-1"), self._key.encode())
        ):
            raise RefusalError(401, "Send the server's API key, as `Authorization: Bearer KEY`.")

    async def _work(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._running >= self._limits.max_requests:
            raise RefusalError(429, "The server's queue is full. Try again in a moment.")
        self._running += 1
        try:
            await self._until_left(scope, await self._body(Request(scope, receive)), receive, send)
        finally:
            self._running -= 1

    async def _body(self, request: Request) -> bytes:
        self._limits.require(
            "max_body_bytes", int(request.headers.get("content-length", 0)), "bytes"
        )
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for part in request.stream():
                    body += part
                    self._limits.require("max_body_bytes", len(body), "bytes or more")
        except TimeoutError:
            message = f"The request took over {UPLOAD_SECONDS} seconds to arrive. Send it again."
            raise RefusalError(408, message) from None
        return bytes(body)

    async def _until_left(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Run the route, and cancel it if the caller hangs up."""
        unread: asyncio.Queue[Message] = asyncio.Queue()
        unread.put_nowait({"type": "http.request", "body": body})
        is_answered = False

        async def answer(message: Message) -> None:
            nonlocal is_answered
            is_answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        route = asyncio.ensure_future(self._app(scope, unread.get, answer))
        left = asyncio.ensure_future(receive())  # after the body, only a disconnect can come
        try:
            await asyncio.wait([route, left], return_when=asyncio.FIRST_COMPLETED)
            if not (route.done() or is_answered):
                raise ClientDisconnect
            await route
        finally:
            route.cancel()
            left.cancel()
