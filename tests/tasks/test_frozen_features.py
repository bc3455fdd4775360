import runpy
from pathlib import Path

import pytest

from tests.tasks.helpers import bert, model

pytest.importorskip("sklearn")
EXAMPLE = Path(__file__).parents[2] / "examples/frozen_features.py"


@pytest.mark.parametrize("make", [model, bert])
def test_the_example_learns_from_either_models_vectors(make, tmp_path):
    make("bare").save(tmp_path / "model")
    rows = "The class is bound.\tyes\nNo object has a name.\tno\n" * 20
    (tmp_path / "train.tsv").write_text("text\tlabel\n" + rows)
    found = runpy.run_path(EXAMPLE)["accuracies"](tmp_path / "model", tmp_path / "train.tsv")
    assert found["logistic regression"] == 1 > found["always the commonest label"]
