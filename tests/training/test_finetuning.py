from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_ref
from tests.models import SIZES, generators, random_checkpoint, random_model, small_tokenizer
from tests.text.tokenizer.vocabularies import small_wordpiece
from tests.training.runs import (
    REVIEWS,
    THINGS,
    gradients,
    refusal,
    result_of,
    small_model,
    write_reviews,
    write_rows,
)
from xlnet_ref.checkpoint.config import MULTI_LABEL, ModelConfig
from xlnet_ref.text.readers import Labelled, Question, Span, Tagged
from xlnet_ref.training import held_out
from xlnet_ref.training.data.batches import ExampleBatches, epoch_batches
from xlnet_ref.training.data.examples import ExampleEncoder

LONG = " ".join(THINGS * 6)
QUESTIONS = [
    {
        "question": "what is it",
        "context": text,
        "answers": [{"text": word, "answer_start": text.index(word)}] * (word == "true"),
    }
    for text, word in REVIEWS
]
CHOICES = [
    {"question": f"the {thing}", "options": options, "answer": options.index("true")}
    for thing in THINGS
    for options in (["true", "false"], ["false", "none", "true"])
]
LESSONS = {
    "classes": ("classify", [{"text": a, "label": b} for a, b in REVIEWS], "accuracy", 1),
    "pairs": (
        "classify",
        [{"text": "it", "text_pair": a, "label": b} for a, b in REVIEWS],
        "accuracy",
        1,
    ),
    "several": ("classify", [{"text": a, "labels": [b, "any"]} for a, b in REVIEWS], "accuracy", 1),
    "numbers": (
        "regress",
        [{"text": a, "score": 100 + len(b)} for a, b in REVIEWS],
        "pearson",
        0.9,
    ),
    "tags": (
        "tag",
        [{"tokens": a.split(), "tags": ["O", "B-THING", "O", "O"]} for a, _ in REVIEWS],
        "f1",
        1,
    ),
    "span": ("answer", QUESTIONS, "exact_match", 1),
    "beam": ("answer", QUESTIONS, "exact_match", 1),
    "choices": ("choose", CHOICES, "accuracy", 1),
}


@pytest.mark.parametrize("name", LESSONS)
def test_each_head_learns_what_its_task_then_asks(tmp_path, capsys, name):
    task, rows, measure, least = LESSONS[name]
    file, out = write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "out"
    options = ["--steps", 60, "--learning-rate", 0.01, "--dropout", 0, "--eval", file, "--out", out]
    options += ["--head", name] * (task == "answer")
    result, _ = result_of(capsys, "finetune", task, file, *small_model(tmp_path), *options)
    assert result[measure] >= least
    assert xlnet_ref.load(out).evaluate(file)[measure] == result[measure]


def test_by_default_a_new_tagger_learns_from_a_neighbour(tmp_path, capsys):
    """Only the word before tells a tag."""
    rng, files = np.random.default_rng(0), []
    for name, count in (("train", 400), ("dev", 50)):
        rows = []
        for words in rng.choice(THINGS, (count, 8)).tolist():
            tags = ["B-NAME" if word == "class" else "O" for word in ["", *words[:-1]]]
            rows.append({"tokens": words, "tags": tags})
        files.append(write_rows(tmp_path / f"{name}.jsonl", rows))
    options = ["--eval", files[1], "--out", tmp_path / "out"]
    assert result_of(capsys, "finetune", "tag", files[0], *options)[0]["f1"] > 0.9


@pytest.mark.parametrize(
    ("task", "rows", "spread"),
    [
        ("classify", [{"text": LONG, "label": label} for label in "abc"], 0.1),
        *((*LESSONS[name][:2], 0.1) for name in ("several", "tags", "beam")),
        *((*LESSONS[name][:2], 0.02) for name in ("classes", "numbers", "choices")),
    ],
)
def test_only_one_distinction_starts_from_small_weights(tmp_path, capsys, task, rows, spread):
    file = write_rows(tmp_path / "rows.jsonl", rows)
    result_of(capsys, "finetune", task, file, "--steps", 1, "--out", tmp_path / "out")
    query = xlnet_ref.load(tmp_path / "out").tensors["transformer.layer.0.rel_attn.q"]
    assert query.std() == pytest.approx(spread, rel=0.1)


def test_it_learns_a_vocabulary_when_given_none(tmp_path, capsys):
    result_of(
        capsys,
        "finetune",
        "classify",
        write_reviews(tmp_path),
        "--steps",
        1,
        "--out",
        tmp_path / "out",
    )
    tokenizer = xlnet_ref.load(tmp_path / "out").tokenizer
    assert tokenizer.decode(tokenizer.encode("the list is true")) == "the list is true"


@pytest.mark.parametrize(
    ("head", "labels", "kept", "saved"),
    [
        ("sequence", ("true", "other", "false"), True, ("true", "other", "false")),
        ("sequence", ("LABEL_0", "LABEL_1"), True, ("false", "true")),
        ("sequence", ("spam", "ham"), False, ("false", "true")),
        ("language", ("false", "true"), False, ("false", "true")),
        ("bare", ("false", "true"), False, ("false", "true")),
    ],
)
def test_a_head_is_kept_if_it_fits_and_otherwise_it_says_so(
    tmp_path, capsys, head, labels, kept, saved
):
    start = random_model(head, text=True, dtype="float32", labels=labels, bi_data=True)
    start.save(tmp_path / "start")
    options = [
        "--from",
        tmp_path / "start",
        "--steps",
        1,
        "--learning-rate",
        1e-7,
        "--out",
        tmp_path / "out",
    ]
    _, said = result_of(capsys, "finetune", "classify", write_reviews(tmp_path), *options)
    assert ("random weights" in said and "logits_proj.weight" in said) == (
        head == "sequence" and not kept
    )
    tuned = xlnet_ref.load(tmp_path / "out")
    assert (tuned.config.labels, tuned.config.bi_data) == (saved, False)
    for name, tensor in tuned.tensors.items():
        if kept or name.startswith("transformer."):
            before = start.tensors[name.removeprefix("transformer." * (head == "bare"))]
            np.testing.assert_allclose(tensor, before, atol=1e-6)


@pytest.mark.parametrize("head", ["sequence", "token"])
def test_accumulating_equals_one_large_batch(head):
    model = random_checkpoint(
        head, text=True, labels=("a", "b"), dropout=0, dropatt=0, summary_last_dropout=0
    )
    words = [THINGS[: 1 + n] for n in range(7)]
    items = [
        Tagged(each, ["ab"[len(word) % 2] for word in each], 1)
        if head == "token"
        else Labelled(" ".join(each), ("ab"[len(each) % 2],), False, 1)
        for each in words
    ]
    encode = ExampleEncoder(model.tokenizer, model.config, 64)
    examples = [example for item in items for example in encode(item)]
    jobs = (ExampleBatches(encode, examples, [], 8 // n, n, 0) for n in (1, 4))
    whole, parts = (gradients(job, model.config, model.tensors, 0) for job in jobs)
    assert parts[0] == pytest.approx(whole[0])
    for name, gradient in whole[1].items():
        np.testing.assert_allclose(parts[1][name], gradient, rtol=0, atol=1e-12)


@given(generators, st.integers(1, 200), st.integers(1, 9))
def test_an_epoch_holds_every_example_once(rng, count, size):
    batches = epoch_batches(rng.integers(1, 50, count), size, rng)
    assert sorted(np.concatenate(batches)) == list(range(count))
    assert len(batches) == -(-count // size)


def test_batches_need_little_padding():
    rng = np.random.default_rng(0)
    length_N = rng.integers(1, 100, 2000)
    padded = sum(len(batch) * length_N[batch].max() for batch in epoch_batches(length_N, 16, rng))
    assert padded < 1.1 * length_N.sum()


def encoded(item, max_length=None):
    tokenizer = small_tokenizer()
    tokenizer = tokenizer.with_settings(replace(tokenizer.manner, max_length=max_length))
    return list(ExampleEncoder(tokenizer, ModelConfig(labels=("a", "b")), 24)(item))


def test_an_answer_that_fits_no_window_is_a_bad_row():
    with pytest.raises(xlnet_ref.XLNetError, match="fits in no window"):
        encoded(Question("1", "what", LONG, (Span(LONG, 0),)))


def test_a_long_text_is_cut_off_only_when_asked():
    item, ids = Labelled(LONG, ("b",), False, 1), small_tokenizer().ids(LONG)
    (whole,), (cut,) = encoded(item), encoded(item, 10)
    assert [token for row in whole.documents[0] for token in row.ids[:-2]] == ids
    assert [row.ids[:-2] for row in cut.documents[0]] == [ids[:8]]


def test_only_windows_that_hold_the_answer_point_at_it():
    context, answers = f"{LONG} is true {LONG}", set()
    for example in encoded(Question("1", "what", context, (Span("is true", len(LONG) + 1),))):
        (start, end), ids = example.label, example.documents[0][0].ids
        answers.add((small_tokenizer().decode(ids[start : end + 1]), start == len(ids) - 1))
    assert answers == {("is true", False), ("", True)}


def test_numbered_labels_and_tags_take_their_names(tmp_path, capsys):
    rows = [
        {"tokens": ["the", thing], "tags": [0, 2], "text": thing, "label": 2} for thing in THINGS
    ]
    file, out = write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "out"
    options = [*small_model(tmp_path), "--steps", 20, "--learning-rate", 0.02, "--eval", file]
    options += ["--out", out, "--overwrite"]
    result, said = result_of(capsys, "finetune", "tag", file, *options)
    assert "--label-names" in said and "f1" not in result
    options += ["--label-names", "O,I-THING,B-THING"]
    assert result_of(capsys, "finetune", "tag", file, *options)[0]["f1"] == 1
    (entity,) = xlnet_ref.load(out).tag(["the list"])[0].entities
    assert (entity.text, entity.label) == ("list", "THING")
    result_of(capsys, "finetune", "classify", file, *options, "--problem-type", "multi-label")
    assert xlnet_ref.load(out).classify(["list"])[0].labels == ("B-THING",)
    assert xlnet_ref.load(out).config.problem == MULTI_LABEL


def test_given_names_keep_their_order_over_those_of_the_old_head(tmp_path):
    start = random_model("sequence", text=True, labels=("yes", "no"))
    options = {"label_names": ["no", "yes"], "steps": 1, "out": tmp_path, "quiet": True}
    trained = xlnet_ref.finetune("classify", [("a", 0), ("b", 1)], source=start, **options)
    assert trained.model.config.labels == ("no", "yes")


def test_chinese_is_tagged_as_it_was_trained(tmp_path):
    sentences = [
        f"{who}{verb}{city}了" for who in "我他" for verb in "去在" for city in ("北京", "上海")
    ]
    examples = [(list(text), ["O", "O", "B-LOC", "I-LOC", "O"]) for text in sentences]
    trained = xlnet_ref.finetune("tag", examples, steps=30, out=tmp_path, quiet=True)
    assert [entity.text for entity in trained.model.tag(["他去上海了"])[0].entities] == ["上海"]


def test_a_metric_that_is_not_finite_is_printed_as_null(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(held_out, "evaluate", lambda *_: {"mse": np.inf, "count": 1})
    file = write_reviews(tmp_path)
    options = [*small_model(tmp_path), "--steps", 1, "--eval", file, "--out", tmp_path / "out"]
    assert result_of(capsys, "finetune", "classify", file, *options)[0]["mse"] is None


@pytest.mark.parametrize(
    ("model_type", "name"),
    [
        ("bert", "classes"),
        ("bert", "span"),
        ("distilbert", "numbers"),
        ("distilbert", "tags"),
        ("roberta", "classes"),
        ("albert", "span"),
    ],
)
def test_a_bert_learns_the_same_tasks(tmp_path, model_type, name):
    task, rows, measure, least = LESSONS[name]
    shape = SIZES | {"d_model": 32, "d_head": 16, "initializer_range": 0.1}
    config = random_model(model_type=model_type, max_positions=64, **shape).config
    start = xlnet_ref.create(config, tokenizer=small_wordpiece(model_type=model_type))
    options = {"steps": 80, "learning_rate": 0.005, "dropout": 0, "out": tmp_path, "quiet": True}
    trained = xlnet_ref.finetune(task, rows, source=start, eval=rows, **options)
    assert trained.measures[measure] >= least
    assert trained.model.evaluate(rows)[measure] == trained.measures[measure]


def test_mistakes_are_named_before_any_training(tmp_path, capsys):
    reviews, out = write_reviews(tmp_path), ["--out", tmp_path / "out"]
    other = write_rows(tmp_path / "other.jsonl", [{"text": "a name", "label": "maybe"}])
    unanswered = write_rows(tmp_path / "open.jsonl", [{"question": "what", "context": "a name"}])
    random_model().save(tmp_path / "mute")
    model = small_model(tmp_path)
    for words, message in [
        (["classify", other, *model], "nothing to learn"),
        (["classify", reviews, *model, "--eval", other], "line 1: the label 'maybe'"),
        (["classify", reviews, "--head", "span"], "--head is for"),
        (["classify", reviews, "--steps", 1, "--epochs", 1], "not both"),
        (["classify", reviews, "--from", tmp_path / "mute"], "has no tokenizer"),
        (["classify", reviews, "--from", tmp_path / "mute", *model[2:]], "is not the vocabulary"),
        (["answer", unanswered], "no answers"),
        (["tag", reviews, "--problem-type", "regression"], "does not fit the task"),
        (["classify", reviews, "--label-names", "true,true"], "a different name for each"),
    ]:
        assert message in refusal(capsys, "finetune", *words, *out)
        assert not out[1].exists()
