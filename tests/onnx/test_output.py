"""An output can be read as transformers' can, on both backends."""

import numpy as np
import pytest

from tests.models import random_model
from xlnet_ref import XLNetError

IDS = [[9, 10, 11]]
SPAN = {"start_positions": [0], "end_positions": [1]}
EVERYTHING = {"use_mems": True, "output_attentions": True, "output_hidden_states": True}
CASES = [
    ("bare", "xlnet", {}, ["last_hidden_state"]),
    ("bare", "bert", {}, ["last_hidden_state", "pooler_output"]),
    ("language", "xlnet", {}, ["logits"]),
    ("language", "xlnet", {"labels": IDS, "use_mems": True}, ["loss", "logits", "mems"]),
    ("sequence", "bert", {"labels": [1]}, ["loss", "logits"]),
    ("span", "xlnet", SPAN, ["loss", "start_logits", "end_logits"]),
    ("beam", "xlnet", {}, ["start_logits", "end_logits", "cls_logits"]),
]


@pytest.mark.parametrize("side", ["model", "engine"])
@pytest.mark.parametrize(("head", "model_type", "keywords", "names"), CASES)
def test_by_name_by_place_and_as_a_tuple(exported, side, head, model_type, keywords, names):
    run = getattr(exported(head, model_type=model_type), side)
    output, as_tuple = (
        run(IDS, **keywords, return_dict=True),
        run(IDS, **keywords, return_dict=False),
    )
    assert list(output) == names and len(output) == len(as_tuple) and type(as_tuple) is tuple
    for place, name in enumerate(names):
        assert output[name] is output[place] is output.to_tuple()[place] is getattr(output, name)
        assert name == "mems" or np.array_equal(as_tuple[place], output[name])
    assert len(output[1:]) == len(names) - 1 and output[-1] is output[names[-1]]
    assert "attentions" not in output and output.get("attentions") is None
    with pytest.raises(KeyError, match=f"It has {names[0]}"):
        output["attentions"]


def test_an_output_still_equals_only_itself():
    first, second = (random_model()(IDS, **EVERYTHING) for _ in range(2))
    assert list(first) == ["logits", "mems", "hidden_states", "attentions"]
    assert first != second and len({first, second}) == 2


@pytest.mark.parametrize("model_type", ["xlnet", "bert"])
@pytest.mark.parametrize("keywords", [{"use_cache": True}, {"past_key_values": ()}])
def test_transformers_cache_points_to_mems(model_type, keywords):
    model = random_model(model_type=model_type)
    with pytest.raises(XLNetError, match="mems"):
        model(IDS, **keywords)
    with pytest.raises(AttributeError, match="mems"):
        model(IDS).past_key_values  # noqa: B018
    with pytest.raises(KeyError, match="mems"):
        model(IDS)["past_key_values"]


@pytest.mark.peers
@pytest.mark.parametrize(("head", "model_type", "keywords", "names"), CASES[:-1])
def test_the_order_is_that_of_transformers(tmp_path, head, model_type, keywords, names):
    import torch
    import transformers

    ours = random_model(head, model_type=model_type, dtype="float32")
    ours.save(tmp_path / "model")
    theirs = getattr(transformers, ours.config.architecture).from_pretrained(
        tmp_path / "model", attn_implementation="eager"
    )
    keywords = EVERYTHING | keywords | {"input_ids": IDS}
    if model_type == "bert":
        del keywords["use_mems"]
    tensors = {k: torch.tensor(v) if isinstance(v, list) else v for k, v in keywords.items()}
    expected = dict(theirs(**tensors))
    assert not expected.pop("cross_attentions", ())  # last in a bare BERT's, and empty
    assert list(ours(**keywords)) == list(expected)
