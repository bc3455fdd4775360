"""The three pipelines that write a target, and beams in /generate."""

from huggingface_hub import InferenceClient

from tests.onnx.running.test_seq2seq import engine_of
from tests.tasks.helpers import TEXTS
from tests.tasks.test_seq2seq import TEMPLATE


def test_the_routes_give_the_engines_targets(tmp_path, serve):
    engine, text = engine_of(tmp_path), TEXTS[0]
    client = serve(engine, max_new_tokens=10)

    def post(path, inputs=text, **parameters):
        return client.post(path, json={"inputs": inputs, "parameters": parameters})

    usual, short = (engine.seq2seq([text], **x)[0].text for x in ({}, {"max_new_tokens": 2}))
    assert usual != short
    theirs = InferenceClient(str(client.base_url))
    assert theirs.translation(text).translation_text == usual
    assert theirs.summarization(text, generate_parameters={"max_length": 2}).summary_text == short
    keys = {"translation": "translation_text", "summarization": "summary_text"}
    for name, key in (keys | {"text2text-generation": "generated_text"}).items():
        assert post(f"/pipeline/{name}", [text] * 2, max_new_tokens=2).json() == [{key: short}] * 2
    filled = post("/seq2seq", {"text": text, "template": TEMPLATE}).json()
    assert filled["token_ids"] == engine.seq2seq([(text, TEMPLATE)])[0].token_ids
    options = {"num_beams": 3, "max_new_tokens": 4, "min_new_tokens": 2, "bad_words": ["<sep>"]}
    searched = engine.generate(text, **options).text
    assert post("/generate", **options).json()["generated_text"] == searched

    assert post("/", max_new_tokens=11).status_code == 413
    limited = serve(engine, max_new_tokens=2).post("/seq2seq", json={"inputs": text})
    assert limited.json()["text"] == short
    for path in "/", "/generate":
        assert post(path, [text] * 20, num_beams=4096).status_code == 413
    for wrong in {"num_beams": 0}, {"tgt_lang": "fr"}, {"do_sample": True}:
        assert post("/", **wrong).status_code == 422


def test_the_limits_count_templates_blanks_and_each_beams_target(tmp_path, serve):
    engine = engine_of(tmp_path)
    source, target = len(engine.tokenizer.encode("a")), 2 * engine.config.seq2seq.longest_target
    client = serve(engine, max_new_tokens=100, max_tokens=source + 50 * target)

    def status(path, inputs, **parameters):
        return client.post(path, json={"inputs": inputs, "parameters": parameters}).status_code

    assert [status("/seq2seq", "a", num_beams=n) for n in (50, 51)] == [200, 413]
    templates = ({"text": "a", "template": "<mask>" * n} for n in (100, 101))
    assert [status("/seq2seq", each, num_beams=1) for each in templates] == [200, 413]
    error = serve(engine, max_new_tokens=3).post("/fill", json={"inputs": "<mask>" * 4}).json()
    assert "4 new tokens" in error["error"]
