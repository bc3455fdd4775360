"""Measuring how far a bundle's graphs are from the spec."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, tee

import numpy as np

from xlnet_ref.call.backend import Backend, most_likely, plain_segment
from xlnet_ref.call.numpy_backend import NumpyBackend
from xlnet_ref.conformance.compare import measure
from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.arrays import Array, Mask
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.losses import log_softmax
from xlnet_ref.spec.model import Logits, real_rows

from ..running.backend import EngineBackend, OnnxBackend
from ..running.bundle import TOLERANCES
from ..running.published import PublishedBackend
from ..running.stored_answers import whole_passage
from .answers import same_answers
from .probes import (
    Text,
    checked_texts,
    english,
    random_batches,
    recurrent_runs,
    text_batches,
)

HEAD_ROWS = slice(-32, None)
LANGUAGE_ROWS = slice(-4, None)  # few, as each has a logit for the whole vocabulary


def tolerance_for(precision: str, tolerance: float | None) -> float:
    if tolerance is None:
        return TOLERANCES[precision]
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise XLNetError(f"tolerance is {tolerance!r}. Give a number from 0 up, such as 1e-4.")
    return tolerance


@dataclass
class Agreement:
    """An error is max|bundle - spec| / max(1, max|spec|), over real tokens."""

    errors: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by graph role
    worst: tuple[str, Segment] | None = None  # where the backbone was furthest off
    text_rows: int = 0
    same_answers: int = 0
    answers: int = 0
    batch_dependence: float = 0.0
    squares: Array = field(default_factory=lambda: np.zeros(3))  # on text: errors, values, ones

    @property
    def error(self) -> float:
        return max(self.errors.values())

    @property
    def label_agreement(self) -> float | None:
        return self.same_answers / self.answers if self.answers else None

    @property
    def text_error(self) -> float | None:
        """Of int8's outputs on text: like `error`, with root mean squares for the maxima."""
        errors, values, count = self.squares
        return math.sqrt(errors / max(values, count)) if count else None

    def add_on_text(self, _: str, expected: Array, found: Array, __: Segment | None) -> None:
        self.squares += np.array([np.sum((found - expected) ** 2), np.sum(expected**2), found.size])

    def add(self, role: str, expected: Array, found: Array, segment: Segment | None = None) -> None:
        error = measure(role, expected, found).error
        if segment and error >= max(self.errors.values(), default=0):
            self.worst = role, segment
        self.errors[role] = max(self.errors[role], error)


def measure_agreement(
    spec: NumpyBackend, bundle: OnnxBackend, texts: Iterable[Text] | None, spends_spec: bool
) -> Agreement:
    """Check every graph. Only one is open at a time, as each holds a copy of the weights.

    With `spends_spec`, the spec gives up its layers once they have done their part.
    """
    found = Agreement()
    probes = [(segment, spec.encode(segment, None)[0]) for segment in random_batches(spec)]
    texts, asked = (None, ()) if texts is None else tee(checked_texts(texts))
    batches = iter(() if texts is None else text_batches(spec, texts))
    # On random tokens a trained head is undecided, so int8's small errors look large there.
    sample: Probes = []
    if bundle.bundle.manifest.precision == "int8" and spec.maybe_tokenizer:
        own = text_batches(spec, english(spec, held_out=True)) if texts is None else batches
        sample = [(segment, spec.encode(segment, None)[0]) for segment in islice(own, 2)]
    # The spec runs first, so that its peak memory and the graphs' do not add up.
    runs = recurrent_runs(spec, positions=bundle.keeps_positions) if spec.config.has_memory else []
    check_recurrent = partial(_check_recurrent, [_in_turn(spec, run) for run in runs])
    roles, published = bundle.sessions.graphs, PublishedBackend(bundle.parts)
    if spends_spec and texts is None and "embeds" not in roles:
        spec.tensors = {}
        spec.parameters = replace(spec.first_layers(0).parameters, head=spec.parameters.head)
    steps: dict[str, Callable[[Agreement, NumpyBackend, OnnxBackend, Probes], None]] = {
        "hidden": _check_hidden,
        "recurrent": check_recurrent,
        "head": _check_head,
        "best": _check_best,
        "embeds": _check_embeds,
    }
    for role in filter(roles.__contains__, steps):
        steps[role](found, spec, published, probes)
        bundle.sessions.close_graphs()
    # A model without a task head has no further graph.
    for segment, h_BTD in (sample or probes) if "logits" in roles else ():
        _check_model(found, spec, published, segment, h_BTD, found.add)
    engines = [bundle] if "engine" in roles else []
    if "gpu" in roles and not bundle.sessions.device.is_gpu:
        engines.insert(0, EngineBackend(bundle.parts, "gpu"))
    while engines:
        bundle.sessions.close_graphs()
        engine = engines.pop(0)  # and with it go the last one's position keys
        _check_hidden(found, spec, engine, probes)
        check_recurrent(found, spec, engine, probes)
    for segment, h_BTD in chain(sample, ((x, spec.encode(x, None)[0]) for x in batches)):
        found.text_rows += 0 if texts is None else len(segment.token_BT)
        add = found.add_on_text if sample else found.add
        _check_model(found, spec, bundle, segment, h_BTD, add)
    same = list(same_answers(spec, bundle, list(asked)))
    found.same_answers, found.answers = sum(same), len(same)
    return found


Probes = list[tuple[Segment, Array]]


def _check_hidden(found: Agreement, _: NumpyBackend, bundle: OnnxBackend, probes: Probes) -> None:
    for segment, h_BTD in probes:
        got_BTD = bundle.encode(segment, None)[0]
        found.add(bundle.role("hidden"), h_BTD[segment.real_BT], got_BTD[segment.real_BT], segment)
        if len(got_BTD) > 1:
            real_T = segment.real_BT[1]
            alone = plain_segment(
                segment.token_BT[1:2, real_T], None, segment.segment_id_BT[1:2, real_T]
            )
            alone_TD = bundle.encode(alone, None)[0][0]
            found.batch_dependence = measure("alone", alone_TD, got_BTD[1, real_T]).error


def _in_turn(spec: NumpyBackend, run: list[Segment]) -> Probes:
    probes, mems = [], None
    for segment in run:
        h_BND, mems = spec.encode(segment, mems)
        probes.append((segment, h_BND))
    return probes


def _check_recurrent(
    runs: list[Probes], found: Agreement, _: NumpyBackend, bundle: OnnxBackend, __: Probes
) -> None:
    for run in runs:
        if run[0][0].position_BT is not None and not bundle.keeps_positions:
            continue
        mems = None
        for segment, h_BND in run:
            traceable = segment if mems is None else None
            got_BND, mems = bundle.encode(segment, mems)
            real_BN = real_rows(segment)
            found.add(bundle.role("recurrent"), h_BND[real_BN], got_BND[real_BN], traceable)


def _check_head(found: Agreement, spec: NumpyBackend, bundle: OnnxBackend, probes: Probes) -> None:
    rows = LANGUAGE_ROWS if spec.config.kind.predicts_tokens else HEAD_ROWS
    for segment, h_BTD in probes:
        real_BN = segment.real_BT[:, rows]
        inputs = h_BTD[:, rows], real_BN, whole_passage(spec, real_BN)
        if spec.config.has_pooler:
            found.add("head", spec.pooled(*inputs[:2]), bundle.pooled(*inputs[:2]))
            continue
        for expected, got in zip(spec.head(*inputs), bundle.head(*inputs), strict=True):
            found.add("head", _real(spec, expected, real_BN), _real(spec, got, real_BN))


def _check_best(found: Agreement, spec: NumpyBackend, bundle: OnnxBackend, probes: Probes) -> None:
    """Against the bundle's own logits, as the precision may change which tokens are the best."""
    engine = EngineBackend(bundle.parts, "engine")
    allowed_V = np.arange(spec.config.vocab_size) % 3 != 1
    count = min(8, int(allowed_V.sum()))
    for _, h_BTD in probes:
        h_ND = h_BTD[0, LANGUAGE_ROWS]
        log_p_NV = log_softmax(engine.token_logits(h_ND))
        got_NK, token_NK = engine.best_tokens(h_ND, allowed_V, count)
        found.add("best", np.sort(most_likely(log_p_NV, allowed_V, count)[0]), np.sort(got_NK))
        found.add("best", np.take_along_axis(log_p_NV, token_NK, axis=1), got_NK)


def _check_embeds(
    found: Agreement, spec: NumpyBackend, bundle: OnnxBackend, probes: Probes
) -> None:
    """Each row gets another row's embeddings, so a graph that read the ids would fail."""
    segment = max((segment for segment, _ in probes), key=lambda each: len(each.token_BT))
    real_BT, passage = segment.real_BT, whole_passage(spec, segment.real_BT)
    embedded_BTD = spec.parameters.backbone.embedding_VD[np.roll(segment.token_BT, 1, axis=0)]
    segment = replace(segment, embedded_BTD=embedded_BTD)
    if not spec.config.kind.is_trained:
        expected, got = (each.encode(segment, None)[0][real_BT] for each in (spec, bundle))
    else:
        logits = (each.predict(segment, None, passage)[0][0] for each in (spec, bundle))
        expected, got = (_real(spec, each, real_BT) for each in logits)
    found.add("embeds", expected, got)


def _check_model(
    found: Agreement,
    spec: NumpyBackend,
    bundle: OnnxBackend,
    segment: Segment,
    h_BTD: Array,
    add: Callable[[str, Array, Array, Segment | None], None],
) -> None:
    """The graph that takes the model from text to its outputs."""
    config, real_BN = spec.config, segment.real_BT
    passage = whole_passage(spec, real_BN)
    if not config.kind.is_trained:
        got_BTD = bundle.encode(segment, None)[0]
        add(bundle.role("hidden"), h_BTD[real_BN], got_BTD[real_BN], segment)
        if not config.kind.outputs:
            return
        real_BN = real_BN[:, LANGUAGE_ROWS]
        role, h_BTD = "head", h_BTD[:, LANGUAGE_ROWS]
        got: Logits = bundle.head(got_BTD[:, LANGUAGE_ROWS], real_BN, None)
    else:
        role, got = bundle.role("logits"), bundle.predict(segment, None, passage)[0]
    if passage and config.kind.follows_start:  # ends compare only if they follow the same start
        passage = replace(passage, start_B=np.where(real_BN, got[0], -np.inf).argmax(axis=1))
    pairs = [
        (_real(spec, expected, real_BN), _real(spec, given, real_BN))
        for expected, given in zip(spec.head(h_BTD, real_BN, passage), got, strict=True)
    ]
    for expected, given in pairs:
        add(role, expected, given, None if role == "head" else segment)


def _real(backend: Backend, logits: Array, real_BT: Mask) -> Array:
    """Without the padding, if there are logits for each token."""
    per_text = logits.ndim == 1 or backend.config.kind.reads == "summary"
    return logits if per_text else logits[real_BT]
