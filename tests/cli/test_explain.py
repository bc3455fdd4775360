import shlex
import sys

import numpy as np
import pytest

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
        ("--model model --layer 2", "no layer 2"),
        (f"'{'a ' * 129}'", "too many"),
    ],
)
def test_mistakes_get_one_message(explain, arguments, message):
    assert message in explain(arguments, 2)
