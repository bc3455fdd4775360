"""The ASGI application, and the process that serves it."""

import logging
import os
import signal
import socket
import sys
import warnings
from typing import Any, NoReturn

import uvicorn
from fastapi import FastAPI, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from xlnet_ref.errors import XLNetError, XLNetWarning
from xlnet_ref.methods import backend_of
from xlnet_ref.version import __version__

from ..engine import Engine
from ..running.backend import OnnxBackend
from ..running.stored_answers import changed_answers
from . import embeddings, openai, pipelines, tasks
from .limits import Limits, RefusalError
from .messages import Error, invalid
from .middleware import Middleware, access
from .service import Service

_ERRORS = {
    400: "The list of inputs is empty",
    401: "The API key is missing or wrong",
    413: "The request is over a limit",
    422: "The request is malformed, or this model cannot do it",
    429: "The queue is full",
    500: "The model failed, and /health now fails too",
}


def create_app(engine: Engine, *, api_key: str | None = None, **limits: int) -> FastAPI:
    """Check the engine's bundle, warm it up, and give the server as an ASGI application.

    api_key: what callers must send as a bearer token.
    limits: max_body_bytes, max_texts, max_tokens, max_new_tokens, max_requests, max_memory_mb,
        max_batch_tokens.
    """
    if api_key is not None and not api_key.strip():
        raise XLNetError("The API key is empty. Give a key, or leave it out.")
    backend = backend_of(engine)
    assert isinstance(backend, OnnxBackend)
    memory = 8192 if backend.sessions.device.is_gpu else 1024
    defaults = {"max_batch_tokens": backend.batch_tokens, "max_memory_mb": memory}
    service = Service(backend, Limits.of(**limits).part(Limits, **defaults))
    if problems := changed_answers(backend, backend.bundle.manifest):
        raise XLNetError(f"{' '.join(problems)} Copy or export the bundle again.")
    service.warm_up()
    app = FastAPI(
        title="xlnet-onnx",
        version=__version__,
        docs_url=None,  # these two pages would load scripts from another site
        redoc_url=None,
        responses={code: {"model": Error, "description": text} for code, text in _ERRORS.items()},
        dependencies=[Security(HTTPBearer(auto_error=False))] if api_key else [],  # for OpenAPI
        exception_handlers={RequestValidationError: _refuse, HTTPException: _refuse},
    )
    routes = {("GET", "/openapi.json")}
    for module in (pipelines, embeddings, openai, tasks):
        app.include_router(router := module.routes(service))
        own = (route for route in router.routes if isinstance(route, APIRoute))
        routes |= {(method, route.path) for route in own for method in route.methods or ()}
    app.add_middleware(Middleware, service=service, api_key=api_key, routes=routes)
    return app


async def _refuse(_: Request, error: Any) -> NoReturn:
    """Hand the framework's own refusals to the middleware, so that all have one form."""
    if isinstance(error, RequestValidationError):
        raise invalid(error.errors())
    raise RefusalError(error.status_code, f"{error.detail}. /openapi.json lists the routes.")


def bind(host: str, port: int) -> socket.socket:
    """Claim the port now, rather than after the slow start. Nobody can connect yet."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP
        )[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise XLNetError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from error
    return listener


def serve(
    app: FastAPI, listener: socket.socket, shutdown_seconds: int, *, access_log: bool
) -> None:
    """Until SIGTERM or Ctrl-C. Requests that have begun then have some seconds to be answered."""
    if access_log:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
        access.addHandler(handler)
        access.setLevel(logging.INFO)
    # uvicorn's own access log and the tasks' warnings stay off: both can hold a caller's text.
    warnings.simplefilter("ignore", XLNetWarning)
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=shutdown_seconds,
    )
    sys.setswitchinterval(0.0005)  # a short request waits this long each time that it needs Python
    server = uvicorn.Server(config)
    # uvicorn sends the signal again once it has finished, which would look like a failure.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    listener.listen(config.backlog)
    host, port = listener.getsockname()[:2]
    print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", file=sys.stderr)
    server.run([listener])
