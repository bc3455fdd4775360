"""Many callers, large requests and callers who leave. The model is held, so nothing is timed."""

import json
import os
import shutil
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_onnx
from xlnet_onnx.cli import main
from xlnet_onnx.serving.inputs import Call, QueuedInput
from xlnet_onnx.serving.scheduler import batch_around_first
from xlnet_ref import XLNetError

LONG = "the value of a name " * 600
OPTIONS = {"max_new_tokens": 6, "temperature": 1.0, "seed": 1}


class Held:
    """A server whose model notes each call's shape, and waits for `go` if `holds` says so."""

    def __init__(self, serve, bundle, **limits):
        self.engine = xlnet_onnx.load(bundle, threads=1)
        self.client, self.shapes, self.go = serve(self.engine, **limits), [], threading.Event()
        self.holds = lambda shape: True
        self.pool = ThreadPoolExecutor(16)
        sessions = self.engine._backend.sessions
        run = sessions.run

        def held(role, feeds, *arguments, **options):
            if "input_ids" in feeds:
                self.shapes.append(feeds["input_ids"].shape)
                assert not self.holds(self.shapes[-1]) or self.go.wait(60)
            return run(role, feeds, *arguments, **options)

        sessions.run = held

    def post(self, path, inputs, **parameters):
        body = {"inputs": inputs, "parameters": parameters}
        return self.pool.submit(self.client.post, path, json=body)

    def occupy(self, path="/classify", text="first", **parameters):
        first = self.post(path, text, **parameters)
        until(lambda: self.shapes)
        return first

    def until(self, metric):
        until(lambda: f"\n{metric}.0\n" in self.client.get("/metrics").text)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def request_bytes(path, body):
    content = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


def connect(url):
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60)


def test_waiting_requests_share_a_batch_and_keep_their_own_answers(exported, serve):
    server = Held(serve, exported().bundle)
    server.occupy()
    texts = [f"text number {n}" for n in range(8)]
    waiting = [server.post("/classify", text) for text in texts]
    server.until("te_queue_size 8")
    server.go.set()
    scores = [each.result().json()["score"] for each in waiting]
    assert [rows for rows, _ in server.shapes] == [1, 8]
    assert scores == pytest.approx([x.score for x in exported().engine.classify(texts)], abs=1e-5)


@given(st.lists(st.integers(2, 300), min_size=1, max_size=40), st.integers(1, 600))
def test_a_batch_has_the_first_input_and_keeps_to_the_budget(lengths, budget):
    jobs = [QueuedInput(Call.of("classify", {}), "", length) for length in lengths]
    batch = batch_around_first(jobs, budget, 32)
    padded = len(batch) * max(job.tokens for job in batch)
    assert batch[0] is jobs[0]
    assert len(batch) == 1 or padded <= min(budget, sum(job.tokens for job in batch) + 32)


def test_prompts_are_continued_together_as_each_would_be_alone(exported, serve):
    server = Held(serve, exported("language").bundle)
    server.occupy("/generate", **OPTIONS)
    prompts = ["a", "the value of", "a name is bound to the value of"]
    waiting = [server.post("/generate", prompt, **OPTIONS) for prompt in prompts]
    server.until("te_queue_size 3")
    server.go.set()
    texts = [each.result().json()["generated_text"] for each in waiting]
    assert max(rows for rows, _ in server.shapes) == 3
    assert texts == [exported("language").engine.generate(x, **OPTIONS).text for x in prompts]


def test_a_long_text_does_not_hold_up_a_short_one(exported, serve):
    server = Held(serve, exported().bundle)
    server.holds = lambda shape: shape[1] > 100
    long = server.occupy(text=LONG)
    assert server.post("/classify", "short").result().status_code == 200
    assert not long.done()
    server.go.set()
    expected = exported().engine.classify([LONG])[0].score
    assert long.result().json()["score"] == pytest.approx(expected, abs=1e-5)


def test_a_request_with_many_texts_lets_another_go_between_its_batches(exported, serve):
    server = Held(serve, exported().bundle, max_batch_tokens=1)
    many = server.occupy(text=["a"] * 30)
    other = server.post("/classify", "a longer text than the others")
    server.until("te_queue_size 30")
    server.go.set()
    assert many.result().is_success and other.result().is_success
    assert server.shapes.index(max(server.shapes)) == 2


def test_a_bad_input_fails_alone(exported, serve):
    server = Held(serve, exported("span").bundle)
    question = {"question": "a", "context": "a " * 20}
    server.occupy("/answer", question, window=16)
    wordy = {"question": "a " * 14, "context": "a " * 7}  # leaves no room in the window
    waiting = [
        server.post("/answer", each, window=16) for each in (question, [question, wordy], question)
    ]
    server.until("te_queue_size 4")
    server.go.set()
    assert [each.result().status_code for each in waiting] == [200, 422, 200]
    assert "index 1" in waiting[1].result().json()["error"]


def test_a_full_queue_answers_429_and_recovers(exported, serve):
    server = Held(serve, exported().bundle, max_requests=2)
    admitted = [server.occupy(), server.post("/classify", "second")]
    server.until("te_queue_size 1")
    refused = server.post("/classify", "third").result()
    assert (refused.status_code, refused.json()["error_type"]) == (429, "overloaded")
    assert refused.headers["Retry-After"] == "1"
    assert server.client.get("/health").is_success
    server.go.set()
    assert all(each.result().is_success for each in admitted)
    assert server.post("/classify", "fourth").result().is_success


@pytest.mark.parametrize(
    ("head", "path", "body"),
    [
        ("sequence", "/classify", {"inputs": LONG}),
        ("sequence", "/classify", {"inputs": ["a"] * 50}),
        ("language", "/generate", {"inputs": "a", "parameters": OPTIONS, "stream": True}),
    ],
    ids=["windows", "batches", "stream"],
)
def test_a_caller_that_has_left_costs_nothing_more(exported, serve, head, path, body):
    server = Held(serve, exported(head).bundle, max_batch_tokens=1)
    with connect(server.client.base_url) as connection:
        connection.sendall(request_bytes(path, body))
        until(lambda: server.shapes)
    server.until('te_request_failure{err="left"} 1')
    server.go.set()
    server.until("te_queue_size 0")
    time.sleep(0.2)  # in which further calls would show
    assert len(server.shapes) == 1


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"inputs": "a" * 3000}, 413, "--max-body-bytes"),
        ({"inputs": ["a"] * 4}, 413, "4 inputs, and the limit is 3"),
        ({"inputs": "a <mask> " * 20}, 413, "--max-tokens"),
        ({"inputs": "a", "parameters": {"max_new_tokens": 51}}, 413, "--max-new-tokens"),
        ({"inputs": "a", "parameters": {"top_p": 7}, "stream": True}, 422, "top_p is 7"),
        ({"inputs": "a", "parameters": {"candidate_labels": "a,b"}}, 422, "classification head"),
        ({"inputs": []}, 422, "no input"),
        ({"inputs": 3}, 422, "valid string"),
        ({"text": "a"}, 422, "inputs: Field required"),
    ],
)
def test_refusals_come_before_any_work(exported, serve, body, status, message):
    limits = {"max_body_bytes": 2000, "max_texts": 3, "max_tokens": 100, "max_new_tokens": 50}
    server = Held(serve, exported("language").bundle, **limits)
    response = server.client.post("/", json=body)
    assert (response.status_code, server.shapes) == (status, [])
    assert message in response.json()["error"]


def test_bodies_that_are_not_json_or_have_no_stated_length(exported, serve):
    client = serve(exported().engine, max_body_bytes=20_000)
    headers = {"Content-Type": "application/json"}
    refusals = {
        b"{": 422,
        b"\xff\xfe\xfd": 400,
        b"": 422,
        b"[" * 9000: 400,
    }
    for content, status in refusals.items():
        response = client.post("/", content=content, headers=headers)
        assert (response.status_code, response.json()["error_type"]) == (status, "validation")
    halved = client.post("/", content=b'{"inputs": "\\ud800"}', headers=headers)
    assert halved.json() == client.post("/", json={"inputs": "\ufffd"}).json()
    assert "Content-Type" in client.post("/", data={"inputs": "a"}).json()["error"]
    assert client.post("/", content=iter([b" " * 9000] * 3), headers=headers).status_code == 413


ODD = [None, True, -1, 0, 3, 10**30, 0.5, 1e308, "", "a", "\ud800", [], [[1]], ["a", "a"], {"a": 1}]


@pytest.mark.parametrize("head", ["sequence", "language", "span"])
def test_no_value_of_any_parameter_is_a_fault_of_the_server(exported, serve, head):
    client = serve(exported(head).engine, max_new_tokens=3)
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    routes = {
        "sequence": [("/classify", "ClassifyOptions", "a"), ("/", "ClassificationParameters", "a")],
        "span": [("/answer", "AnswerOptions", {"question": "a", "context": "b"})],
        "language": [
            ("/fill", "FillOptions", "a <mask>"),
            ("/score", "ScoreOptions", "a"),
            ("/generate", "GenerationParameters", "a"),
            ("/pipeline/feature-extraction", "EmbedParameters", "a"),
        ],
    }
    for path, schema, inputs in routes[head]:
        bodies = [{"inputs": value} for value in ODD] + [
            {"inputs": inputs, "parameters": {name: value}}
            for name in schemas[schema]["properties"]
            for value in ODD
        ]
        for body in bodies:
            headers = {"Content-Type": "application/json"}
            response = client.post(path, content=json.dumps(body), headers=headers)
            assert response.status_code in (200, 413, 422), (path, body)


def test_a_fault_is_logged_without_the_callers_text(exported, serve, caplog):
    server, text = Held(serve, exported().bundle), "private words"
    server.holds = lambda _: {}[text]
    response = server.post("/classify", text).result()
    assert (response.status_code, response.json()["error_type"]) == (500, "backend")
    assert "KeyError" in caplog.text
    assert text not in caplog.text


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigterm_lets_requests_finish_and_the_log_stays_empty(exported, server_process):
    body = {"inputs": "private", "parameters": {"max_new_tokens": 200, "temperature": 1, "seed": 0}}
    with (
        server_process(exported("language").bundle) as (process, url),
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        client.post("/private?private", json={"private": "private"})
        with client.stream("POST", "/generate_stream", json=body) as response:
            lines = filter(None, response.iter_lines())
            next(lines)
            process.send_signal(signal.SIGTERM)
            *_, last = lines
        expected = exported("language").engine.generate("private", **body["parameters"])
        assert json.loads(last.removeprefix("data:"))["generated_text"] == expected.text
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_a_damaged_bundle_or_a_taken_port_stops_the_start(exported, tmp_path, capsys):
    bundle = shutil.copytree(exported().bundle, tmp_path / "bundle")
    with (bundle / "weights.bin").open("r+b") as file:
        file.write(b"\1\2\3")
    assert main(["serve", str(bundle), "--port", "0"]) == 2
    assert "weights.bin has changed" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", str(bundle), "--port", str(taken.getsockname()[1])]) == 2
    assert "Choose another --host or --port" in capsys.readouterr().err


def test_a_stop_string_leaves_the_end_of_text_on(exported, serve):
    first = exported("language").model.generate("the class", max_new_tokens=3).token_ids[0]
    engine = xlnet_onnx.load(exported("language").bundle, threads=1)
    engine.config.extra["eos_token_id"] = first
    body = {"inputs": "the class", "parameters": {"stop": ["no such text"], "details": True}}
    assert serve(engine).post("/generate", json=body).json()["details"]["generated_tokens"] == 1


def test_a_fault_of_the_backend_is_logged_and_fails_the_health_check(
    exported, serve, caplog, monkeypatch
):
    client = serve(xlnet_onnx.load(exported().bundle, threads=1))
    assert client.post("/classify", json={"inputs": []}).status_code == 422
    assert client.get("/health").status_code == 200
    monkeypatch.setattr("xlnet_onnx.running.program.Program.run", lambda *_, **__: 1 / 0)
    assert client.post("/classify", json={"inputs": "a"}).status_code == 500
    assert "division by zero" in caplog.text
    assert client.get("/health").status_code == client.head("/health").status_code == 503


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file cannot be written over there")
def test_nothing_is_answered_from_weights_that_were_written_over(exported, serve, tmp_path):
    weights = shutil.copytree(exported().bundle, tmp_path / "bundle") / "weights.bin"
    engine = xlnet_onnx.load(weights.parent, threads=1)
    client, before, status = serve(engine), engine.classify("a"), weights.stat()
    weights.chmod(0o600)
    assert engine.classify("a") == before
    weights.write_bytes(weights.read_bytes()[::-1])
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))  # as `cp -p` may leave it
    assert client.get("/health").status_code == 503
    assert client.post("/classify", json={"inputs": "a"}).status_code == 500
    with pytest.raises(XLNetError, match="has changed while it was in use"):
        engine.classify("a")


@pytest.mark.parametrize("new_tokens", [2, 300])
def test_many_prompts_leave_room_for_another_request(exported, serve, new_tokens):
    server = Held(serve, exported("language").bundle)
    server.holds = lambda shape: shape[0] > 1
    many = server.occupy("/generate", ["a"] * 256, max_new_tokens=9)
    assert server.post("/generate", "a", max_new_tokens=new_tokens).result().is_success
    assert not many.done() and sum(rows > 1 for rows, _ in server.shapes) == 1
    server.go.set()
    assert len(many.result().json()) == 256


def test_a_pass_over_the_memory_limit_is_refused_and_scoring_stays_under_it(exported, serve):
    client = serve(exported("language").engine, max_memory_mb=150)
    body = {"inputs": "<mask>" + " a" * 2000, "parameters": {"window": 4096}}
    refused = client.post("/fill", json=body)
    assert refused.status_code == 413 and "--max-memory-mb" in refused.json()["error"]
    assert client.post("/score", json=body).is_success and client.get("/health").is_success


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_shutdown_has_a_deadline(exported, server_process):
    body = {"inputs": ["a"] * 256, "parameters": {"max_new_tokens": 10**6}}
    flags = "--shutdown-seconds=1", f"--max-new-tokens={10**6}"
    with (
        server_process(exported("language").bundle, *flags) as (
            process,
            url,
        ),
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        endless = ThreadPoolExecutor(1).submit(client.post, "/generate", json=body)
        until(lambda: "te_batch_next_size_count 1" in client.get("/metrics").text)
        process.send_signal(signal.SIGTERM)
        assert (process.wait(30), endless.result().status_code) == (0, 503)
        assert "Traceback" not in process.stderr.read()
