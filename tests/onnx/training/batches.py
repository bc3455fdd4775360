"""Random batches of every kind, and a trainer's gradients."""

from dataclasses import replace

import numpy as np

from tests.devices import DEVICE
from tests.models import random_checkpoint, random_inputs
from xlnet_onnx.running.devices import find_device
from xlnet_onnx.training import optimizer
from xlnet_onnx.training.trainer import OnnxTrainer
from xlnet_ref.call.backend import plain_segment, summary_rows_only
from xlnet_ref.checkpoint.config import MULTI_LABEL, REGRESSION
from xlnet_ref.spec import objectives
from xlnet_ref.spec.answers import Passage
from xlnet_ref.spec.heads import last_real
from xlnet_ref.spec.losses import IGNORED
from xlnet_ref.spec.masks import ranks
from xlnet_ref.spec.memory import Memory, kept_keys
from xlnet_ref.training.losses import Criterion
from xlnet_ref.training.numpy_trainer import NumpyTrainer
from xlnet_ref.training.trainer import NEXT_SENTENCE_HEAD, Batch, State, UpdateRule

THREE = {"labels": ("a", "b", "c")}
WEIGHTED = {"criterion": Criterion(np.array([0.3, 4, 1]), 0.2)}
OWN = {"criterion": Criterion(function=lambda x, _: (np.sin(x).sum(), np.cos(x)))}
# A model's head and settings, and what its batches ask for.
CASES = {
    "plm": ("language", {}, {"objective": "plm"}),
    "ar": ("language", {}, {"objective": "ar"}),
    "mlm": ("language", {}, {"objective": "mlm"}),
    "next sentence": ("language", {}, {"objective": "plm", "next_sentence": True}),
    "classes": ("sequence", THREE, {}),
    "regression": ("sequence", {"labels": ("a",), "problem_type": REGRESSION}, {}),
    "multiple labels": ("sequence", THREE | {"problem_type": MULTI_LABEL}, {}),
    "one tag": ("token", {"labels": ("a",)}, {}),
    "weighted classes": ("sequence", THREE, WEIGHTED),
    "weighted labels": ("sequence", THREE | {"problem_type": MULTI_LABEL}, WEIGHTED),
    "weighted tags": ("token", THREE, WEIGHTED),
    "smoothed choices": ("choice", {}, {"criterion": Criterion(smoothing=0.3)}),
    "own loss": ("sequence", THREE, OWN),
    "own loss of tags": ("token", THREE, OWN),
    "given gradient": ("sequence", THREE, {"label_is_gradient": True}),
    "given gradient of choices": ("choice", {}, {"label_is_gradient": True}),
    **{head: (head, {}, {}) for head in ("token", "choice", "span", "beam")},
}
BERT_CASES = ["mlm", "classes", "regression", "token", "choice", "span"]


def trainers(checkpoint, rule=None, judge=False, device=None):
    """The graph's and, in float64, the spec's. They start from the same weights."""
    weights, width = dict(checkpoint.tensors), checkpoint.config.d_model
    if judge:
        shapes, rng = [(width, width), width, (2, width), 2], np.random.default_rng(0)
        weights |= {
            name: rng.normal(0, 0.3, at)
            for name, at in zip(NEXT_SENTENCE_HEAD, shapes, strict=True)
        }
    single = {name: x.astype(np.float32) for name, x in weights.items()}
    double = {name: x.astype(np.float64) for name, x in single.items()}
    config, rule = checkpoint.config, rule or UpdateRule()
    graph = OnnxTrainer(config, State(single), rule, device or find_device(DEVICE, 1))
    return graph, NumpyTrainer(config, State(double), rule)


def gradients_of(trainer):
    found = []
    trainer.reduce(lambda gradient: found.append(gradient.copy()))
    pairs = zip(trainer.state().weights.items(), found, strict=True)
    return {name: gradient.reshape(weight.shape) for (name, weight), gradient in pairs}


def random_memory(rng, config, texts, length):
    states = rng.normal(size=(config.n_layer, texts, length, config.d_model)).astype(np.float32)
    return Memory(tuple(states), rng.random((texts, length)) < 0.8)


def random_batch(rng, config, objective=None, held=None, **flags):
    """A batch for this model's head. Given `held`, the length of its memory, it keeps some too."""
    texts, length = 2 * rng.integers(1, 3), rng.integers(2, 9)
    token_BT, real_BT, segment_id_BT = random_inputs(rng, texts, length).values()
    text = plain_segment(token_BT, real_BT == 1, segment_id_BT % (config.segment_count or 3))
    if held is not None:
        text = replace(text, keep=kept_keys(held, length, *rng.integers(1, 8, 2)))
    batch = _language(rng, text, objective) if objective else _task(rng, config, text)
    if flags.pop("next_sentence", False):
        flags["is_next_B"] = rng.integers(0, 2, texts)
    if flags.get("label_is_gradient"):
        flags["label"] = rng.normal(size=(texts, 1 if config.head == "choice" else 3))
    return replace(batch, **flags)


def take_every_kind_of_step(monkeypatch):
    """Each of two batches, the second with the first's memory, and then an update and a flush."""
    monkeypatch.setattr(optimizer, "FLUSH_EVERY", 1)
    rng = np.random.default_rng(0)
    for model_type, cases in (("xlnet", CASES), ("bert", BERT_CASES)):
        for case, kind in zip(cases, ["gelu", "gelu_new", "relu"] * 9, strict=False):
            head, model_settings, asked = CASES[case]
            options = {"model_type": model_type, "ff_activation": kind, **model_settings}
            checkpoint = random_checkpoint(head, **options)
            graph, _ = trainers(checkpoint, judge="next_sentence" in asked)
            batch = random_batch(rng, checkpoint.config, held=0, **asked)
            memory = graph.run(batch, None, 0.5, rng).memory
            graph.run(batch, memory if checkpoint.config.has_memory else None, 0.5, rng)
            graph.update(0.1)
            if head == "token":
                graph.encode(batch.segment, None)


def _language(rng, text, objective):
    chosen_BT = text.real_BT & (rng.random(text.real_BT.shape) < rng.choice([0.4, 1]))
    chosen_BT[0, text.real_BT[0].argmax()] = True
    if objective == "plm":
        rank_BT = ranks(np.argsort(rng.random(chosen_BT.shape)), chosen_BT)
        return Batch(*objectives.plm(text, rank_BT, chosen_BT))
    if objective == "mlm":
        return Batch(*objectives.mlm(text, chosen_BT, 6, text.token_BT[::-1], rng))
    return Batch(*objectives.ar(text))


def _task(rng, config, text):
    (texts, length), classes = text.token_BT.shape, len(config.labels)
    if config.kind.finds_answers:
        allowed_BT = text.real_BT & (rng.random((texts, length)) < 0.8)
        allowed_BT[np.arange(texts), cls_B := last_real(text.real_BT)] = True
        label_B2 = np.array([rng.choice(np.flatnonzero(row), 2) for row in allowed_BT])
        if config.head == "span":  # an answer may start or end outside the window
            label_B2[rng.random((texts, 2)) < 0.2] = IGNORED
        impossible_B = rng.integers(0, 2, texts) if config.head == "beam" else None
        return Batch(text, label_B2, Passage(allowed_BT, cls_B, label_B2[:, 0]), impossible_B)
    if config.head == "token":
        label_BT = rng.integers(0, classes, (texts, length))
        return Batch(text, np.where(text.real_BT, label_BT, IGNORED))
    label = rng.integers(0, 2, texts // 2 if config.head == "choice" else texts)
    if config.head == "sequence" and config.problem in (MULTI_LABEL, REGRESSION):
        label = rng.random((texts, classes))
    return Batch(summary_rows_only(config, text), label)
