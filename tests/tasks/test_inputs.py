import math
import pickle
from dataclasses import replace

import pytest

from tests.models import HEADS, random_checkpoint, random_model
from tests.tasks.helpers import LONG, model
from xlnet_ref import Model, XLNetError

CALLS = {  # the heads that can do each task, and arguments that are right
    "classify": (["sequence"], {"texts": ["a"]}),
    "zero_shot": (["sequence"], {"texts": ["a"], "labels": ["x"], "entailment": "LABEL_0"}),
    "embed": (HEADS, {"texts": ["a"]}),
    "tag": (["token"], {"texts": ["a"]}),
    "answer": (["span", "beam"], {"questions": [("a", "b")]}),
    "choose": (["choice"], {"questions": [("a", "b", ["c", "d"])]}),
    "fill": (["language"], {"texts": ["a <mask>"]}),
    "score": (["language"], {"texts": ["The object is"]}),
    "generate": (["language"], {"prompt": "a", "max_new_tokens": 1}),
}
MISTAKES = [
    *((task, {"window": window}, "window is") for task in CALLS for window in (0, 4097, 64.0)),
    *(("classify", {"texts": bad}, "must be a list") for bad in (None, 3, b"a", {"a": 1}, {"a"})),
    *(("embed", {"texts": [bad]}, "str") for bad in (None, math.nan, ("a",), ("a", 1), 3)),
    ("classify", {"max_length": 2}, "max_length"),
    ("classify", {"threshold": 1.5}, "threshold"),
    ("zero_shot", {"labels": []}, "at least one"),
    ("zero_shot", {"labels": ["x", "x"]}, "twice"),
    ("zero_shot", {"template": "It is."}, "template"),
    ("zero_shot", {"entailment": None}, "trained on entailment"),
    ("embed", {"pooling": "min"}, "pooling"),
    *(("embed", {"layer": layer}, "layer is") for layer in (3, -4, 0.5)),
    ("embed", {"normalize": "yes"}, "normalize"),
    ("tag", {"aggregation": "none"}, "aggregation"),
    ("tag", {"texts": [{"text": "a", "text_pair": "b"}]}, "str"),
    ("tag", {"texts": [[1]]}, "words"),
    ("answer", {"questions": ["Why?", "Because."]}, "no context"),
    ("answer", {"questions": [{"question": "a"}]}, "question, context"),
    ("answer", {"stride": 0}, "stride"),
    ("answer", {"top_k": True}, "top_k"),
    ("answer", {"no_answer_threshold": math.nan}, "no_answer_threshold"),
    ("choose", {"questions": [("a", "b", "cd")]}, "at least two"),
    ("fill", {"texts": ["no blank"]}, "<mask>"),
    ("fill", {"top_k": -1}, "top_k"),
    ("score", {"order": [0, 0, 1]}, "not a permutation"),
    ("score", {"order": [0.0, 1.0]}, "integers"),
    ("score", {"order": list(range(99))}, "99 positions"),
    ("score", {"order": "backwards"}, "left-to-right"),
    ("score", {"texts": [LONG], "order": "random", "window": 32}, "only left to right"),
    ("generate", {"prompt": ["a"]}, "Expected a str"),
    *(("generate", {"temperature": t}, "temperature") for t in (-1, math.nan, math.inf, "1")),
    *(("generate", {"top_p": p}, "top_p") for p in (0, 1.1)),
    *(("generate", {name: -1}, name) for name in ("top_k", "seed", "max_new_tokens", "reread")),
    *(("generate", {"stop": [stop]}, "stop") for stop in ("", 10**6, None)),
    ("generate", {"stream": True}, "function"),
]


@pytest.mark.parametrize(("task", "mistake", "message"), MISTAKES)
def test_a_mistake_is_named(task, mistake, message):
    heads, arguments = CALLS[task]
    with pytest.raises(XLNetError, match=message):
        getattr(model(heads[0]), task)(**arguments | mistake)


@pytest.mark.parametrize("task", CALLS)
def test_only_the_right_heads_do_a_task(task):
    heads, arguments = CALLS[task]
    for head in heads:
        assert getattr(model(head), task)(**arguments) is not None
    for head in set(HEADS) - set(heads):
        with pytest.raises(XLNetError, match=f"{task} needs .* but this model has"):
            getattr(model(head), task)(**arguments)
    with pytest.raises(XLNetError, match="no tokenizer"):
        getattr(random_model(heads[0]), task)(**arguments)


@pytest.mark.parametrize(
    ("task", "settings", "options"),
    [
        ("score", {"objective": "mlm"}, {}),
        ("generate", {"objective": "mlm"}, {}),
        ("score", {"objective": "ar"}, {"order": "random"}),
        ("score", {"attn_type": "uni"}, {"order": [1, 0, 2]}),
    ],
)
def test_a_task_that_the_objective_never_taught_is_refused(task, settings, options):
    with pytest.raises(XLNetError, match=r"masked language model|left to right"):
        getattr(model("language", **settings), task)(**CALLS[task][1], **options)


@pytest.mark.parametrize("task", ["fill", "score", "generate"])
def test_targets_need_the_query_stream(task):
    checkpoint = random_checkpoint(text=True)
    tensors = {k: v for k, v in checkpoint.tensors.items() if not k.endswith("mask_emb")}
    with pytest.raises(XLNetError, match="mask_emb"):
        getattr(Model(replace(checkpoint, tensors=tensors)), task)(**CALLS[task][1])


def test_a_lone_string_is_one_text():
    assert model("sequence").classify("Some text") == model("sequence").classify(["Some text"])


def test_pyarrow_arrays_and_the_pipelines_dicts_are_inputs():
    pyarrow = pytest.importorskip("pyarrow")
    classify, dicts = model("sequence").classify, [{"text": "a", "text_pair": "b"}, {"text": "c"}]
    expected = classify([("a", "b"), "c"])
    assert classify(dicts) == classify(pyarrow.array(dicts)) == expected
    assert classify(dicts[1]) == classify(["c"])
    assert classify(pyarrow.chunked_array([["a"], ["c"]])) == classify(["a", "c"])
    with pytest.raises(XLNetError, match="a table's column"):
        classify(pyarrow.table({"text": ["a"]}))


@pytest.mark.parametrize("task", ["classify", "zero_shot", "embed", "tag", "answer", "choose"])
def test_a_bad_item_is_named_by_its_index_and_a_bar_shows_on_request(task, capsys):
    heads, arguments = CALLS[task]
    method, (name, good) = getattr(model(heads[0]), task), next(iter(arguments.items()))
    with pytest.raises(XLNetError, match="index 2: ") as caught:
        method(**arguments | {name: [*good, *good, None]})
    assert pickle.loads(pickle.dumps(caught.value)).index == 2
    assert capsys.readouterr().err == ""
    method(**arguments | {name: good * 3}, progress=True)
    assert "3/3" in capsys.readouterr().err
