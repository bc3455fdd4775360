"""Pretraining on ids: samplers across a resume and on held-out data, and batches by length."""

import numpy as np
import pytest

import xlnet_ref
from tests.models import SIZES
from xlnet_ref import XLNetError
from xlnet_ref.training.numpy_trainer import NumpyTrainer

SEQUENCES = [[1 + (n + at) % 30 for at in range(2 + n * 7 % 29)] for n in range(160)]


def pretrain(out, **options):
    usual = {"config": SIZES | {"vocab_size": 31}, "length": 32, "steps": 3, "quiet": True}
    return xlnet_ref.pretrain(SEQUENCES, eval=SEQUENCES[:32], out=out, **usual | options)


def last(count):
    return lambda ids, rng: rng.permutation(range(len(ids))[-count:])


@pytest.mark.parametrize("name", ["sampler", "eval_sampler"])
def test_a_changed_sampler_does_not_resume(tmp_path, name):
    pretrain(tmp_path, callback=lambda _: True, **{name: last(2)})
    for other in (last(1), lambda ids, rng: last(2)(ids, rng)[::-1]):
        with pytest.raises(XLNetError, match=f"`{name}` gives other results"):
            pretrain(tmp_path, resume=True, **{name: other})
    assert pretrain(tmp_path, resume=True, **{name: last(2)}).measures["steps"] == 3


def test_a_sampler_with_random_numbers_of_its_own_resumes(tmp_path):
    own = np.random.default_rng(0)
    options = {"sampler": lambda ids, _: own.permutation(len(ids))[:2], "resume": True}
    pretrain(tmp_path, callback=lambda _: True, **options)
    assert pretrain(tmp_path, **options).measures["steps"] == 3


def test_two_samplers_are_compared_on_the_same_targets(tmp_path):
    options = {"eval_sampler": last(1), "learning_rate": 1e-9, "batch_size": 8}
    a, b = (pretrain(tmp_path / str(n), sampler=last(n), **options).measures for n in (2, 5))
    assert a["held_out_targets"] == b["held_out_targets"] == 32
    assert a["held_out_loss"] == pytest.approx(b["held_out_loss"], rel=1e-5)


def test_an_epoch_has_every_sequence_once_and_little_padding(tmp_path, monkeypatch):
    real, run = [], NumpyTrainer.run

    def spy(self, batch, memory, share, rng):
        real.extend(batch.segment.real_BT if share else ())
        return run(self, batch, memory, share, rng)

    monkeypatch.setattr(NumpyTrainer, "run", spy)
    pretrain(tmp_path, steps=10, batch_size=8, accumulate=2)
    assert sorted(map(sum, real)) == sorted(map(len, SEQUENCES))
    assert np.concatenate(real).mean() > 0.95
