"""The masks that the graph really applies, read from inside a step."""

from itertools import combinations

import numpy as np
import pytest

from tests.models import random_checkpoint
from tests.onnx.training.batches import trainers
from xlnet_onnx.graph.training.forward import Forward
from xlnet_onnx.running.program import Program
from xlnet_ref.call.backend import plain_segment, summary_rows_only
from xlnet_ref.training.trainer import Batch

RATES = {"dropout": 0.2, "dropatt": 0.5, "summary_last_dropout": 0.35}
TEXTS = 48


@pytest.fixture
def masks_of(monkeypatch):
    """Takes a step for each generator, and gives each step's masks as (rate, mask)."""
    rates, steps, make, run = {}, [], Forward.dropout_mask, Program.run

    def shown(g, like, rate):
        if mask := make(g, like, rate):
            rates[name := f"mask{len(rates)}"] = rate
            g.output(name, mask, "float32", None)
        return mask

    def watched(*arguments, **options):
        outputs = run(*arguments, **options)
        if "mask0" in outputs:
            steps.append([(rate, outputs[name]) for name, rate in rates.items()])
        return outputs

    def take_steps(model_type, *generators):
        checkpoint = random_checkpoint("sequence", model_type=model_type, **RATES)
        segment = summary_rows_only(checkpoint.config, plain_segment(np.full((TEXTS, 24), 9)))
        graph, _ = trainers(checkpoint)
        for rng in generators:
            graph.run(Batch(segment, np.zeros(TEXTS, int)), None, 1, rng)
        return steps

    monkeypatch.setattr(Forward, "dropout_mask", shown)
    monkeypatch.setattr(Program, "run", watched)
    return take_steps


def assert_independent(a, b):
    count = min(a.size, b.size)
    assert abs(np.corrcoef(a.ravel()[:count], b.ravel()[:count])[0, 1]) < 5 / np.sqrt(count)


@pytest.mark.parametrize(
    ("model_type", "rates"),
    [
        ("xlnet", [0.2, 0.2, *[0.5, 0.2, 0.2, 0.2] * 2, 0.2, 0.35]),
        ("bert", [0.2, *[0.5, 0.2, 0.2] * 2, 0.35]),
    ],
)
def test_each_place_drops_its_share_and_scales_the_rest(masks_of, model_type, rates):
    (masks,) = masks_of(model_type, np.random.default_rng(0))
    assert [rate for rate, _ in masks] == rates
    for rate, mask in masks:
        assert np.unique(mask) == pytest.approx([0, 1 / (1 - rate)])
        assert abs((mask == 0).mean() - rate) < 5 * np.sqrt(rate * (1 - rate) / mask.size)


def test_masks_are_independent_between_places_steps_rows_and_neighbours(masks_of):
    rng = np.random.default_rng(0)
    masks = [mask for step in masks_of("xlnet", rng, rng) for _, mask in step]
    for a, b in combinations(masks, 2):
        assert_independent(a, b)
    for mask in masks:
        for axis in np.flatnonzero(np.array(mask.shape) > 1):
            assert_independent(np.delete(mask, 0, axis), np.delete(mask, -1, axis))


def test_the_generator_alone_chooses_the_masks(masks_of):
    first, _, again = masks_of("xlnet", *map(np.random.default_rng, (3, 4, 3)))
    for (_, a), (_, b) in zip(first, again, strict=True):
        np.testing.assert_array_equal(a, b)
