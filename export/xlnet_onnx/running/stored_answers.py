"""A few answers that the export stores, by which any device can show that it computes the same."""

from dataclasses import replace
from typing import Any

import numpy as np

from xlnet_ref.call.backend import Backend, plain_segment
from xlnet_ref.conformance.compare import measure
from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.answers import Passage
from xlnet_ref.spec.arrays import Array, Ints, Mask
from xlnet_ref.spec.heads import last_real
from xlnet_ref.text.tokenizer.saving import AWKWARD_TEXTS

from .bundle import MANIFEST, TOLERANCES, Manifest

NUMBERS = 64  # kept of each answer
LENGTH = 40  # tokens: some kernels go wrong only from 32 on


def answers_to_store(bundle: Backend, manifest: Manifest) -> dict[str, Any]:
    """With their inputs, so that a later version can ask the same."""
    count = 2 * min(LENGTH, bundle.config.max_tokens or LENGTH)
    token_BT = np.linspace(0, bundle.config.vocab_size - 1, count).astype(np.int64).reshape(2, -1)
    found = _answers(bundle, token_BT, NUMBERS)
    return {
        "fingerprint": manifest.fingerprint,
        "texts": {text: bundle.maybe_tokenizer.encode(text) for text in AWKWARD_TEXTS}
        if bundle.maybe_tokenizer
        else {},
        "input_ids": token_BT.tolist(),
        "answers": {name: values.tolist() for name, values in found.items()},
    }


def changed_answers(
    bundle: Backend, manifest: Manifest, tolerance: float | None = None
) -> list[str]:
    """The problems. By default the tolerance is at least what the export allowed."""
    if manifest.format_version == 1:  # it stored none, but a run still shows if the device works
        bundle.encode(plain_segment(np.zeros((1, 1), np.int64)), None)
        return []
    stored = manifest.stored
    try:
        if tolerance is None:
            tolerance = max(TOLERANCES[manifest.precision], manifest.measured.get("tolerance", 0))
        texts, token_BT = dict(stored["texts"]), np.array(stored["input_ids"], np.int64)
        numbers = NUMBERS if manifest.format_version > 3 else 16
        errors = {
            name: measure(name, np.array(stored["answers"][name], float), values).error
            for name, values in _answers(bundle, token_BT.reshape(2, -1), numbers).items()
        }
    except XLNetError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        return [f"The stored answers in {MANIFEST} are damaged ({error!r:.80})."]
    problems = [
        f"The {name} differ from the stored ones by {error:.1e}, over {tolerance:.1e}."
        for name, error in errors.items()
        if not error <= tolerance
    ]
    if any(bundle.tokenizer.encode(text) != ids for text, ids in texts.items()):
        problems.append("The tokenizer splits the stored texts differently than at the export.")
    return problems


def whole_passage(backend: Backend, real_BT: Mask) -> Passage | None:
    return Passage(real_BT, last_real(real_BT), None) if backend.config.kind.follows_start else None


def _answers(bundle: Backend, token_BT: Ints, numbers: int) -> dict[str, Array]:
    segment = plain_segment(token_BT)
    found = {"states": bundle.encode(segment, None)[0]}
    if bundle.config.has_memory:
        _, mems = bundle.encode(replace(segment, keep=slice(0, token_BT.shape[1])), None)
        found["states with memory"] = bundle.encode(segment, mems)[0]
    if bundle.config.kind.outputs:
        passage = whole_passage(bundle, segment.real_BT)
        (found["logits"], *_), _ = bundle.predict(segment, None, passage)
    return {name: values.ravel()[:: -(-values.size // numbers)] for name, values in found.items()}
