import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn
from huggingface_hub import constants

import xlnet_onnx
from xlnet_onnx.serving.app import bind


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Left to itself, huggingface_hub asks the hub for a list to build its user agent from."""
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "*")
    resolve = socket.getaddrinfo

    def checked(host, *arguments, **options):
        assert host == "127.0.0.1"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", checked)


@pytest.fixture(scope="session")
def server_process():
    """`xlnet-onnx serve`, and its address."""

    @contextmanager
    def start(bundle, *flags):
        command = [sys.executable, "-m", "xlnet_onnx", "serve", bundle, "--port=0", "--threads=1"]
        with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as process:
            try:
                line = process.stderr.readline()
                assert line.startswith("Serving on http://127.0.0.1:"), line + process.stderr.read()
                yield process, line.split()[-1]
            finally:
                process.kill()

    return start


@pytest.fixture
def serve():
    """A client of a server in this process, whose engine a test can watch."""

    def start(engine, **options):
        config = uvicorn.Config(xlnet_onnx.create_app(engine, **options), log_level="warning")
        server, listener = uvicorn.Server(config), stack.enter_context(bind("127.0.0.1", 0))
        listener.listen()
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        stack.callback(thread.join, 30)
        stack.callback(setattr, server, "should_exit", True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False)
        return stack.enter_context(client)

    with ExitStack() as stack:
        yield start
