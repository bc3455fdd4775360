"""The server's count of a request is held to what the model really reads."""

import pytest

from tests.models import random_model
from xlnet_onnx.serving.cost import cost
from xlnet_onnx.serving.inputs import Call
from xlnet_ref.methods import backend_of

TEXT = "The class of an object is bound to a name. " * 12
BERT = {"model_type": "bert", "max_positions": 512, "objective": "mlm"}


@pytest.mark.parametrize(
    ("task", "head", "settings", "value", "options"),
    [
        ("classify", "sequence", {}, TEXT, {}),
        ("classify", "sequence", {}, TEXT, {"max_length": 20}),
        ("zero_shot", "sequence", {"labels": ("entailment", "no")}, TEXT, {"labels": [*"abcde"]}),
        ("choose", "choice", {}, {"context": TEXT, "question": "a", "options": [TEXT, "b"]}, {}),
        ("answer", "span", {}, {"question": TEXT[:80], "context": TEXT}, {"window": 64}),
        ("answer", "span", {}, {"question": "a", "context": TEXT}, {"window": 64, "stride": 3}),
        ("fill", "language", BERT, f"{TEXT} <mask> <mask> <mask>", {"top_k": 20}),
    ],
    ids=lambda x: x if isinstance(x, str) and len(x) < 10 else "",
)
def test_the_count_is_near_the_tokens_that_are_read(
    task, head, settings, value, options, monkeypatch
):
    backend, call = backend_of(random_model(head, text=True, **settings)), Call.of(task, options)
    read, encode = [], backend.encode

    def counting(segment, mems):
        read.append(segment.real_BT.sum())
        return encode(segment, mems)

    monkeypatch.setattr(backend, "encode", counting)
    list(call.task(backend, [value], call.options))
    assert cost(backend, call, value).tokens == pytest.approx(sum(read), rel=0.2)
