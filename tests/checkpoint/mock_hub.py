"""A hub on loopback, which answers the requests that huggingface_hub makes for a download."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

REPOSITORY = "someone/tiny"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.commit = {}, "a" * 40
        self.refusals = {}  # a file's name, or "" for every request -> status and error code
        self.sent = []

    def offer(self, folder):
        paths = (path for path in folder.rglob("*") if path.is_file())
        self.files |= {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@contextmanager
def running_hub():
    with Hub() as hub:
        Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        asked = re.fullmatch(rf"(?:/api/models)?/{REPOSITORY}(?:/(\w+)/([^/]+)/?(.*))?", path)
        if asked is None:
            return self.refuse(404, "RepoNotFound")
        action, revision, name = asked.groups()
        if refusal := hub.refusals.get("") or hub.refusals.get(name):
            return self.refuse(*refusal)
        if revision not in (None, "main", hub.commit):
            return self.refuse(404, "RevisionNotFound")
        if action == "resolve":
            hub.sent += [name] * (self.command == "GET")
            return self.answer(200, hub.files[name], ETag=f'"{_hash(hub.files[name])}"')
        tree = [
            {"type": "file", "path": name, "rfilename": name, "size": len(data), "oid": _hash(data)}
            for name, data in hub.files.items()
        ]
        info = {"id": REPOSITORY, "sha": hub.commit, "siblings": tree}
        info["config"] = json.loads(hub.files.get("config.json", "{}"))
        self.answer(200, json.dumps(tree if action == "tree" else info).encode())

    def do_HEAD(self):
        self.do_GET()

    def refuse(self, status, code):
        self.answer(status, b"{}", **{"X-Error-Code": code})

    def answer(self, status, body, **headers):
        self.send_response(status)
        headers |= {"Content-Length": len(body), "X-Repo-Commit": self.server.commit}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def _hash(data):
    return hashlib.sha1(data).hexdigest()
