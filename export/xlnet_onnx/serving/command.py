"""`xlnet-onnx serve`."""

import argparse
import os
import threading
from collections.abc import Callable
from functools import partial

from xlnet_ref.cli.common import Commands, Parser, add_command, add_flags, at_least, from_flags
from xlnet_ref.errors import XLNetError, import_extra

from ..engine import Engine
from ..running.backend import OnnxBackend
from .limits import Limits

KEY_VARIABLE = "XLNET_API_KEY"
Load = Callable[[argparse.Namespace], OnnxBackend]


def register(commands: Commands, load: Load, add_options: Callable[[Parser], None]) -> None:
    parser = add_command(
        commands,
        "serve",
        "answer HTTP requests, as Hugging Face's and OpenAI's clients send them",
        "xlnet-onnx serve bundle --port 8000",
        partial(_serve, load),
    )
    add = parser.add_argument
    add("model", metavar="BUNDLE", help="a folder or a hub id")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1, which only this machine reaches")
    add("--port", type=at_least(0), default=8000, metavar="N", help="default: 8000; 0 picks one")
    add("--api-key", metavar="KEY", help=f"what callers must send; or set {KEY_VARIABLE}")
    text = "how long requests may go on after SIGTERM (default: 8)"
    add("--shutdown-seconds", type=at_least(1), default=8, metavar="N", help=text)
    add("--access-log", action="store_true", help="log each request, without its texts")
    add_options(parser)
    add_flags(parser, Limits)


def _serve(load: Load, args: argparse.Namespace) -> None:
    if args.port > 65535:
        raise XLNetError(f"--port is {args.port}. Give a number up to 65535.")
    for package in ("fastapi", "uvicorn", "prometheus_client"):
        import_extra(package, "serve", "The server")
    from .app import bind, create_app, serve

    key = os.environ.get(KEY_VARIABLE) if args.api_key is None else args.api_key
    limits = from_flags(Limits, args).given()
    with bind(args.host, args.port) as listener:
        app = create_app(Engine(load(args)), api_key=key, **limits)
        serve(app, listener, args.shutdown_seconds, access_log=args.access_log)
    # A pass of the model cannot be stopped, and Python would wait for its thread.
    deadline = threading.Timer(1, os._exit, [0])
    deadline.daemon = True
    deadline.start()
