"""tests/parity holds rerank to CrossEncoder. This is the rest."""

import json
from pathlib import Path

import numpy as np
import pytest

import xlnet_ref
from tests.models import random_model
from xlnet_ref import XLNetError
from xlnet_ref.cli.main import main

FOLDER = Path(__file__).parents[1] / "parity/transformers5/bert-reranker"
QUERY, TEXTS = "what is bound", ["a name", "the class is bound", "no", "object 28"]


def test_the_best_come_first_with_the_sigmoid_of_their_logits():
    model = random_model("sequence", text=True, labels=("relevance",))
    logits = np.array([each.score for each in model.classify([(QUERY, text) for text in TEXTS])])
    ranked = model.rerank(QUERY, TEXTS)
    assert [each.index for each in ranked] == np.argsort(-logits).tolist()
    assert [each.score for each in ranked] == pytest.approx(1 / (1 + np.exp(np.sort(-logits))))
    assert model.rerank(QUERY, iter(TEXTS), 2) == ranked[:2]
    assert model.rerank(QUERY, TEXTS, raw_scores=True)[0].score == pytest.approx(logits.max())
    assert model.rerank(QUERY, []) == []


def test_a_long_text_is_as_relevant_as_its_best_window():
    model, halves = xlnet_ref.load(FOLDER), ["name " * 10, "class " * 10]
    (whole,) = model.rerank("a", ["".join(halves)], window=14)
    best, worst = model.rerank("a", halves)
    assert whole.score == pytest.approx(best.score, abs=1e-5) != worst.score


def test_a_model_with_several_outputs_is_refused():
    with pytest.raises(XLNetError, match="one output"):
        random_model("sequence", text=True).rerank(QUERY, TEXTS)


def test_the_command_ranks_arguments_lines_or_each_rows_texts(tmp_path, capsys):
    (lines := tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    (rows := tmp_path / "rows.jsonl").write_text(json.dumps({"query": QUERY, "texts": TEXTS}))
    expected = [vars(each) for each in xlnet_ref.load(FOLDER).rerank(QUERY, TEXTS, top_k=3)]
    for given in (
        ["--query", QUERY, *TEXTS],
        ["--query", QUERY, "--input", lines],
        ["--input", rows],
    ):
        assert main([*map(str, ["rerank", FOLDER, *given]), "--json", "--top-k", "3"]) == 0
        assert json.loads(capsys.readouterr().out) == {"ranking": expected}
    assert main(["rerank", str(FOLDER), *TEXTS]) == 2
    assert "--query" in capsys.readouterr().err
