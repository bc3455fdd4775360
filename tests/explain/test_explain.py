import shlex
import sys

import numpy as np
import pytest

import xlnet_ref
from tests.models import random_model
from xlnet_ref.cli.main import main


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    random_model(text=True, clamp_len=2, mem_len=2).save("model")

    def run(arguments, status=0):
        assert main(["explain", *shlex.split(arguments)]) == status
        out, err = capsys.readouterr()
        return err if status else out.strip().split("\n\n")

    return run


def cells(block):
    lines = block.splitlines()
    return [line.split()[-len(lines[1].split()) :] for line in lines[2:]]


def marks(block):
    return ["".join(row) for row in cells(block)]


def test_the_default_is_the_papers_sentence(explain):
    assert explain("")[0] == "p(York | is a city) p(New | York, is a city)"


@pytest.mark.parametrize("order", ["--order 3 2 4 1", "--order c,b,d,a", "--targets c 2 d 1"])
def test_masks_of_the_papers_order(explain, order):
    factors, content, query = explain(f"'a b c d' {order}")
    assert factors == "p(c) p(b | c) p(d | c, b) p(a | c, b, d)"
    assert marks(content) == ["xxxx", ".xx.", "..x.", ".xxx"]
    assert marks(query) == [".xxx", "..x.", "....", ".xx."]


def test_memory_and_context_come_before_every_target(explain):
    factors, _, query = explain("'a b c' --order 3 2 1 --targets a c --memory m")
    assert factors == "p(c | b, memory) p(a | c, b, memory)"
    assert marks(query) == ["x.xx", "x.x."]


def test_offsets_count_from_memory_and_follow_a_models_clamp(explain):
    assert cells(explain("'a b' --memory m --show offsets")[0]) == [
        ["1", "0", "-1"],
        ["2", "1", "0"],
    ]
    clamped = np.array(cells(explain("'the class is' --show offsets --model model")[0]), int)
    assert (clamped.min(), clamped.max()) == (-2, 2)


def test_the_printed_terms_add_up_to_the_printed_probability(explain):
    options = "--pair a --targets 2 1 --memory 'if the class is' --layer 1 --head 1"
    _, *blocks = explain(f"'the class' --model model {options}")
    *terms, probability = (
        np.array(
            [[-np.inf if cell == "." else float(cell) for cell in row] for row in cells(block)]
        )
        for block in blocks
    )
    assert len(terms) == 3
    assert probability.shape[0] == probability.shape[1]  # two query rows; two keys in memory
    exp = np.exp(sum(terms))
    assert np.abs(exp / exp.sum(axis=1, keepdims=True) - probability.clip(0)).max() < 0.011


@pytest.mark.parametrize(
    ("arguments", "name", "start"),
    [
        ("'$a $^ b$' --memory m", "masks.svg", b"<?xml"),
        ("--show offsets", "offsets.png", b"\x89PNG"),
        ("--show streams --memory m", "streams.svg", b"<?xml"),
        ("'the class' --show streams --model model --targets 2", "streams.png", b"\x89PNG"),
        ("a --model model --head 0", "attention.png", b"\x89PNG"),
    ],
)
def test_pictures(explain, tmp_path, arguments, name, start):
    pytest.importorskip("matplotlib")
    explain(f"{arguments} --out {name}")
    assert (tmp_path / name).read_bytes().startswith(start)
    assert "must end in" in explain(f"{arguments} --out picture.gif", 2)


def test_too_many_heads_for_one_picture(explain):
    pytest.importorskip("matplotlib")
    random_model(text=True, n_head=4).save("wide")
    assert "--head" in explain(f"'{'a ' * 100}' --model wide --out heads.png", 2)


def test_only_pictures_need_matplotlib(explain, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    explain("")
    assert "pip install matplotlib" in explain("--out masks.png", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("''", "empty"),
        ("'a b a' --targets a", "names 2 tokens"),
        ("'a b' --targets 0", "1:a 2:b"),
        ("'a b' --targets a 1", "twice"),
        ("'a b' --order b", "1 of the 2"),
        ("--show attention", "need a model"),
        ("--model model --show predictions", "--targets to predict"),
        ("--model model --layer 2", "no layer 2"),
        (f"'{'a ' * 129}'", "too many"),
    ],
)
def test_mistakes_get_one_message(explain, arguments, message):
    assert message in explain(arguments, 2)


def test_predictions_are_the_models_most_likely_pieces_in_the_order_of_prediction(explain):
    (block,) = explain("'the class is' --model model --targets 3 1 --show predictions --top-k 2")
    model = xlnet_ref.load("model")
    ids = model.tokenizer.encode("the class is")
    masks = xlnet_ref.permutation_masks([1, 3, 4, 2, 0], [2, 0])
    keywords = {"perm_mask": masks.perm_mask, "target_mapping": masks.target_mapping}
    logits = model([ids], token_type_ids=[[0, 0, 0, 0, 2]], **keywords).logits[0]
    for line, row in zip(block.splitlines(), logits[::-1], strict=True):
        p = np.exp(row) / np.exp(row).sum()
        best = [f"{model.tokenizer.piece(i)} {p[i]:.3f}" for i in np.argsort(-p)[:2]]
        assert line.split(":  ", 1)[1] == "  ".join(best)


def test_streams_show_the_two_updates_or_each_layers_attention(explain):
    updates = explain("'a b' --targets b --memory m --show streams")[1].splitlines()[1:]
    assert updates == [
        "h(a) <- Attention(Q = h(a), KV = [h([m]), h(a)])",
        "h(b) <- Attention(Q = h(b), KV = [h([m]), h(a), h(b)])",
        "g(b) <- Attention(Q = g(b), KV = [h([m]), h(a)])",
    ]
    _, *layers = explain("'the class' --model model --targets 2 --show streams")
    assert len(layers) == 2
    for layer in layers:
        *_, query = cells(layer)
        assert query[1] == "."
        assert sum(float(cell) for cell in query if cell != ".") == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("show", ["masks", "streams", "offsets"])
def test_control_characters_are_blanked(explain, show):
    sentence = "'a\x1b[2J b\x07\x9b' --memory '\x00m'"
    printed = "".join(explain(f"{sentence} --show {show}")) + explain(f"{sentence} --targets 9", 2)
    assert "a [2J" in printed
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["picture.png", "picture.svg"])
def test_only_our_own_picture_is_replaced(explain, tmp_path, name):
    pytest.importorskip("matplotlib")
    explain(f"a --show offsets --out {name}")
    explain(f"b --show offsets --out {name}")
    (tmp_path / name).write_text("a photograph")
    assert "already exists" in explain(f"a --show offsets --out {name}", 2)
    assert (tmp_path / name).read_text() == "a photograph"


def test_a_bert_shows_its_one_term_and_refuses_what_it_lacks(explain):
    random_model(text=True, model_type="bert").save("bert")
    caption, content, probability = explain("'the class' --model bert --head 1")
    assert caption.startswith("probability = softmax(content);")
    exp = np.exp(np.array(cells(content), float))
    assert (
        np.abs(exp / exp.sum(1, keepdims=True) - np.array(cells(probability), float)).max() < 0.011
    )
    assert len(explain("'the class' --model bert --show streams")) == 3
    assert "no query stream" in explain("a --model bert --targets 2", 2)
    assert "no memory" in explain("a --model bert --memory b", 2)
    assert "no offsets" in explain("a --model bert --show offsets", 2)
