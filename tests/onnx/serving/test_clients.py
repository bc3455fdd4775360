"""The real huggingface_hub and openai clients, and each API's shapes."""

import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError, ValidationError
from numpy.testing import assert_allclose

from xlnet_ref.tasks.task import TASKS

KEY, TEXTS = "secret", ["a fine film", "the value of a name"]
LABELS = ("contradiction", "neutral", "entailment")
TAGS = ("O", "B-PER", "I-PER")


def near(value):
    if isinstance(value, dict):
        return {key: near(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [near(each) for each in value]
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


@pytest.fixture(scope="module")
def classifier(exported, server_process):
    pair = exported("sequence", labels=LABELS)
    with server_process(pair.bundle, "--api-key", KEY) as (_, url):
        yield pair.engine, url


@pytest.fixture(scope="module")
def writer(exported, server_process):
    with server_process(exported("language").bundle) as (_, url):
        yield exported("language").engine, InferenceClient(url, token="unused")


def test_hugging_faces_client_classifies(classifier):
    engine, url = classifier
    client = InferenceClient(url, token=KEY)
    (expected,) = engine.classify(TEXTS[:1])
    found = client.text_classification(TEXTS[0])
    assert {each.label: each.score for each in found} == near(expected.scores)
    assert [each.label for each in client.text_classification(TEXTS[0], top_k=1)] == [
        expected.label
    ]
    raw = client.text_classification(TEXTS[0], function_to_apply="none")
    ids = engine.tokenizer.encode(TEXTS[0])
    logits = engine([ids], token_type_ids=[[0] * (len(ids) - 1) + [2]]).logits[0]
    assert [each.score for each in raw] == near(sorted(logits.tolist(), reverse=True))
    ranked = client.zero_shot_classification(TEXTS[0], ["art", "law"], multi_label=True)
    scores = engine.zero_shot(TEXTS[:1], ["art", "law"], multi_label=True)[0].scores
    assert {each.label: each.score for each in ranked} == near(scores)
    assert InferenceClient(url, provider="hf-inference", token=KEY).health_check()
    with pytest.raises(HfHubHTTPError, match="API key"):
        InferenceClient(url, token="wrong").text_classification(TEXTS[0])


def test_hugging_faces_client_embeds(classifier):
    engine, url = classifier
    unit = engine.embed(TEXTS, normalize=True)
    client = InferenceClient(f"{url}/pipeline/feature-extraction", token=KEY)
    assert_allclose(client.feature_extraction(TEXTS), engine.embed(TEXTS), atol=1e-5)
    assert_allclose(
        client.feature_extraction(TEXTS[0], model=f"{url}/embed", truncate=True),
        unit[:1],
        atol=1e-5,
    )
    similar = client.sentence_similarity(TEXTS[0], TEXTS, model=url)
    assert_allclose(similar, unit @ unit[0], atol=1e-5)


def test_openais_client_embeds(classifier):
    engine, url = classifier
    create = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0).embeddings.create
    unit = engine.embed(TEXTS, normalize=True)
    for options in ({}, {"encoding_format": "float"}):  # by default it asks for base64
        response = create(input=TEXTS, model="any", **options)
        assert_allclose([each.embedding for each in response.data], unit, atol=1e-5)
    assert response.usage.total_tokens == sum(len(engine.tokenizer.encode(t)) for t in TEXTS)
    (short,) = create(input=TEXTS[0], model="any", dimensions=4).data
    assert_allclose(short.embedding, unit[0, :4] / np.linalg.norm(unit[0, :4]), atol=1e-5)
    with pytest.raises(openai.UnprocessableEntityError) as refused:
        create(input=[[5, 6]], model="any")
    assert refused.value.body["type"] == "validation"


def test_hugging_faces_client_fills_and_generates(writer):
    engine, client = writer
    assert [x.token_str for x in client.fill_mask("a <mask>", targets=["the"])] == ["the"]
    found = client.fill_mask("the <mask> of a name", top_k=3)
    expected = engine.fill(["the <mask> of a name"], top_k=3)[0]
    assert [[each.token, each.sequence, each.score] for each in found] == near(
        [[each.token_ids[0], each.text, each.score] for each in expected]
    )
    options = {"max_new_tokens": 12, "temperature": 0.9, "seed": 3}
    alone = engine.generate("the value", **options)
    assert client.text_generation("the value", **options) == alone.text
    parts = list(client.text_generation("the value", stream=True, **options))
    assert len(parts) > 5
    assert "".join(parts) == alone.text
    details = client.text_generation("the value", details=True, **options).details
    assert [token.id for token in details.tokens] == alone.token_ids
    assert details.finish_reason == "length"
    *_, last = client.text_generation("the", details=True, stream=True, return_full_text=True)
    assert last.generated_text.startswith("the")
    with pytest.raises(ValidationError, match="typical_p"):
        client.text_generation("the value", typical_p=0.5)


def test_hugging_faces_client_tags_and_answers(exported, serve):
    engine = exported("token", labels=TAGS).engine
    client = InferenceClient(str(serve(engine).base_url), token="unused")
    found = client.token_classification(TEXTS[1], aggregation_strategy="first")
    (expected,) = engine.tag(TEXTS[1:], aggregation="first")
    assert found
    assert [(x.entity_group, x.start, x.end) for x in found] == [
        (x.label, x.start, x.end) for x in expected.entities
    ]
    engine = exported("span").engine
    client = InferenceClient(str(serve(engine).base_url), token="unused")
    (expected,) = engine.answer([TEXTS], top_k=2, no_answer_threshold=1)
    assert client.question_answering(*TEXTS).answer == expected.answer
    found = client.question_answering(*TEXTS, top_k=2)
    assert [(x.start, x.end) for x in found] == [(x.start, x.end) for x in expected.candidates]


def test_predict_reads_pairs_and_batches_as_text_embeddings_inference_does(exported, serve):
    engine = exported().engine
    client = serve(engine)

    def predict(inputs):
        return client.post("/predict", json={"inputs": inputs}).json()

    one, pair = (
        [{"label": name, "score": x.scores[name]} for name in sorted(x.scores, key=x.scores.get)][
            ::-1
        ]
        for x in engine.classify([TEXTS[0], TEXTS])
    )
    assert predict(TEXTS[0]) == predict(TEXTS[:1]) == near(one)
    assert predict(TEXTS) == near(pair)
    assert predict([TEXTS[:1], TEXTS]) == near([one, pair])
    assert predict(["a", "b", "c"])["error_type"] == "validation"
    kind = client.get("/info").json()["model_type"]
    assert kind["classifier"]["id2label"] == {"0": "LABEL_0", "1": "LABEL_1"}
    metrics = client.get("/metrics").text
    assert "\nte_request_count 5.0\n" in metrics
    assert 'te_request_failure{err="validation"} 1.0' in metrics


@pytest.mark.parametrize(
    ("head", "task", "value", "options"),
    [
        ("sequence", "classify", {"text": "a", "text_pair": "b c d e"}, {"max_length": 6}),
        ("token", "tag", TEXTS[1], {"window": 8}),
        ("span", "answer", {"question": "a", "context": TEXTS[1]}, {"top_k": 2}),
        ("choice", "choose", {"context": "a", "question": "b", "options": TEXTS}, {}),
        ("language", "fill", "a <mask> <mask>", {"top_k": 2}),
        ("language", "fill", "a <mask>", {"candidates": ["the", 30]}),
        ("language", "fill", "a <mask> <mask>", {"samples": 2, "seed": 1}),
        ("language", "score", TEXTS[0], {"order": "random", "seed": 1}),
    ],
)
def test_each_task_has_a_route_with_its_options(exported, serve, head, task, value, options):
    engine = exported(head, **{"labels": TAGS} if head == "token" else {}).engine
    client = serve(engine)
    expected = near(TASKS[task].json(getattr(engine, task)([value], **options)[0]))
    for inputs, results in ((value, expected), ([value] * 2, [expected] * 2)):
        body = {"inputs": inputs, "parameters": options}
        assert client.post(f"/{task}", json=body).json() == results


def test_openapi_describes_every_route_and_no_page_loads_scripts(exported, serve):
    client = serve(exported().engine, api_key=KEY)
    assert client.get("/openapi.json").status_code == 401
    assert client.get("/health").status_code == client.get("/metrics").status_code == 200
    client.headers["Authorization"] = f"Bearer {KEY}"
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/", "/predict", "/v1/embeddings", "/generate", "/pipeline/fill-mask"} <= set(paths)
    assert {f"/{task}" for task in TASKS} <= set(paths)
    for post in (path["post"] for path in paths.values() if "post" in path):
        assert "$ref" in post["requestBody"]["content"]["application/json"]["schema"]
        assert {"200", "413", "429"} <= set(post["responses"])
        assert post["description"]
    assert client.get("/docs").json()["error_type"] == "not_found"
