"""What text-embeddings-inference and OpenAI promise beyond the plain routes."""

import json
import math
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest

import xlnet_onnx

SAVED = Path(__file__).parents[2] / "parity/transformers5"
LONG = "a name is bound to the value " * 30


@pytest.fixture
def saved(tmp_path, serve):
    """An engine and its server, with what the folder's own library answered."""

    def start(name, **options):
        xlnet_onnx.export(SAVED / name, tmp_path / name, **options)
        engine = xlnet_onnx.load(tmp_path / name, threads=1)
        jobs = (SAVED / name / "expected.jsonl").read_text().splitlines()
        return engine, serve(engine), [*map(json.loads, jobs)]

    return start


def test_rerank_and_predict_give_a_cross_encoders_scores(saved):
    _, client, (job,) = saved("roberta-reranker", like="transformers")
    (query, texts), expected = job["inputs"][0], job["results"][0]
    body = {"query": query, "texts": texts}
    assert client.post("/rerank", json=body | {"return_text": True}).json() == [
        {"index": n, "text": texts[n], "score": pytest.approx(score, abs=1e-5)}
        for n, score in expected
    ]
    best, score = expected[0]
    raw = client.post("/rerank", json=body | {"raw_scores": True}).json()[0]
    assert raw == {"index": best, "score": pytest.approx(math.log(score / (1 - score)), abs=1e-4)}
    info = client.get("/info").json()
    assert (next(iter(info["model_type"])), info["max_input_length"]) == ("reranker", 30)


@pytest.mark.parametrize("problem", [None, "regression"])
def test_one_output_gets_a_sigmoid_unless_it_is_declared_a_number(exported, serve, problem):
    engine = exported("sequence", labels=("score",), problem_type=problem).engine
    logit, client = engine.classify([("a", "b")])[0].score, serve(engine)
    (found,) = client.post("/predict", json={"inputs": ["a", "b"]}).json()
    assert found["score"] == pytest.approx(logit if problem else 1 / (1 + math.exp(-logit)))


def test_embed_follows_the_folder_and_cuts_only_if_it_may(saved):
    engine, client, jobs = saved("bert-unigram-sentences", special_tokens=True, segment_ids=False)

    def embed(texts, **options):
        return np.array(client.post("/embed", json={"inputs": texts, **options}).json())

    named = jobs[1]["results"] / np.linalg.norm(jobs[1]["results"], axis=1, keepdims=True)
    np.testing.assert_allclose(embed(jobs[1]["inputs"], prompt_name="query"), named, atol=1e-5)
    np.testing.assert_allclose(
        embed(jobs[3]["inputs"], dimensions=3), jobs[3]["results"], atol=1e-5
    )
    cut, whole = embed(LONG), embed(LONG, truncate=False)
    np.testing.assert_allclose(embed(LONG, truncate=True), cut)
    np.testing.assert_allclose(
        whole, engine.embed(LONG, max_length=9999, normalize=True), atol=1e-6
    )
    assert abs(whole - cut).max() > 1e-3 < abs(embed(LONG, truncation_direction="Left") - cut).max()
    info = client.get("/info").json()
    assert (info["max_input_length"], info["auto_truncate"]) == (12, True)
    assert (
        "query" in client.post("/embed", json={"inputs": "a", "prompt_name": "x"}).json()["error"]
    )


def test_tokenize_counts_in_bytes(saved):
    engine, client, _ = saved("bert-MaskedLM")
    ((first, *own, last),) = client.post("/tokenize", json={"inputs": "中 Name"}).json()
    assert [each["id"] for each in (first, *own, last)] == engine.tokenizer.encode("中 Name")
    assert first == {"id": 2, "text": "[CLS]", "special": True, "start": None, "stop": None}
    assert [(x["text"], x["start"], x["stop"]) for x in own] == [("中", 0, 3), ("Name", 4, 8)]
    body = {"inputs": ["中 Name"], "add_special_tokens": False}
    assert client.post("/tokenize", json=body).json() == [own]


def test_do_sample_false_is_greedy(exported, serve):
    engine = exported("language").engine
    parameters = {"do_sample": False, "temperature": 5, "top_k": 50, "seed": 1}
    found = serve(engine).post("/generate", json={"inputs": "a", "parameters": parameters})
    assert found.json()["generated_text"] == engine.generate("a").text


def test_openais_client_lists_and_completes(exported, serve):
    engine = exported("language").engine
    plain = serve(engine)
    client = openai.OpenAI(base_url=f"{plain.base_url}/v1", api_key="unused", max_retries=0)
    (model,) = client.models.list()
    options = {"model": model.id, "max_tokens": 7, "seed": 3, "n": 1, "frequency_penalty": 0}
    expected = engine.generate_many(["a", "the value"], max_new_tokens=7, temperature=1, seed=3)
    found = client.completions.create(prompt=["a", "the value"], **options)
    assert [(x.text, x.finish_reason) for x in found.choices] == [
        (x.text, "length") for x in expected
    ]
    assert found.usage.completion_tokens == 14
    usage = {"stream_options": {"include_usage": True}}
    *parts, last = client.completions.create(prompt="a", stream=True, **usage, **options)
    assert "".join(part.choices[0].text for part in parts) == expected[0].text
    assert (parts[-1].choices[0].finish_reason, last.usage.completion_tokens) == ("length", 7)
    with pytest.raises(openai.UnprocessableEntityError, match="check_embedding_ctx_length=False"):
        client.embeddings.create(model="any", input=[[1, 2]])
    assert plain.head("/health").status_code == 200
    metrics = plain.get("/metrics").text
    assert "# TYPE te_request_count counter\nte_request_count 3.0" in metrics
    assert "# TYPE te_queue_size gauge" in metrics


def test_rerank_gives_the_sigmoid_whatever_the_folders_activation(saved):
    _, client, (job,) = saved("bert-reranker", special_tokens=True)  # it saved the identity
    (query, texts), logits = job["inputs"][0], job["results"][0]
    for raw, score in (None, lambda x: 1 / (1 + math.exp(-x))), (True, float):
        body = {"query": query, "texts": texts, "raw_scores": raw}
        assert client.post("/rerank", json=body).json() == [
            {"index": n, "score": pytest.approx(score(x), abs=1e-4)} for n, x in logits
        ]


def test_an_empty_list_gets_400_on_text_embeddings_inferences_routes(saved):
    _, client, _ = saved("bert-reranker")
    bodies = dict.fromkeys(["/predict", "/embed", "/tokenize"], {"inputs": []})  # noqa: RUF024
    bodies |= {"/rerank": {"query": "a", "texts": []}, "/v1/embeddings": {"input": []}}
    assert [client.post(path, json=body).status_code for path, body in bodies.items()] == [400] * 5
    assert client.post("/embed", json={"inputs": []}).json()["error_type"] == "empty"


def test_the_command_names_parameters_and_logs_no_text(exported, server_process):
    with server_process(exported("language").bundle, "--access-log") as (process, url):
        with httpx.Client(base_url=url, trust_env=False) as client:
            body = {"inputs": "a secret", "parameters": {"top_p": 0.0}}
            error = client.post("/generate", json=body).json()["error"]
            assert client.post("/embed?secret", json={"inputs": "a secret"}).status_code == 200
            assert client.get("/a secret").status_code == 404
        lines = [process.stderr.readline().split() for _ in range(3)]
    assert error.startswith("top_p is 0.0. Expected")
    assert [" ".join(line[1:5]) for line in lines] == [
        f"127.0.0.1 {end}" for end in ("POST /generate 422", "POST /embed 200", "- - 404")
    ]
    assert "secret" not in str(lines)
