"""Checking a bundle against its own record: the hashes of its files, and a few stored answers."""

from dataclasses import replace
from typing import Any

import numpy as np

from xlnet_ref.call.backend import Backend, plain_segment
from xlnet_ref.checkpoint.tokenizer_checks import AWKWARD_TEXTS
from xlnet_ref.conformance.compare import measure
from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.arrays import Array, Ints

from ..running.backend import OnnxBackend
from ..running.bundle import MANIFEST, Manifest, describe_file
from .agreement import tolerance_for
from .probes import whole_passage

NUMBERS = 16  # kept of each answer


def check_alone(backend: OnnxBackend, tolerance: float | None = None) -> list[str]:
    """The problems. Hashes show that the files are whole, and answers that they run here too."""
    folder, manifest = backend.bundle.folder, backend.bundle.manifest
    names = [name for name, file in manifest.files.items() if describe_file(folder / name) != file]
    if manifest.format_version > 1 and manifest.stored.get("fingerprint") != manifest.fingerprint:
        names.append(MANIFEST)
    if names or manifest.format_version == 1:
        return [f"{name} has changed since the export." for name in names]
    if tolerance is None:  # at least what the export allowed
        allowed = manifest.measured.get("tolerance")
        tolerance = max(tolerance_for(manifest.precision, each) for each in (None, allowed))
    return _changed_answers(backend, manifest.stored, tolerance)


def answers_to_store(bundle: Backend, manifest: Manifest) -> dict[str, Any]:
    """With their inputs, so that a later version can ask the same."""
    token_BT = np.linspace(0, bundle.config.vocab_size - 1, 8).astype(np.int64).reshape(2, 4)
    return {
        "fingerprint": manifest.fingerprint,
        "texts": {text: bundle.text.encode(text) for text in AWKWARD_TEXTS} if bundle.text else {},
        "input_ids": token_BT.tolist(),
        "answers": {name: values.tolist() for name, values in _answers(bundle, token_BT).items()},
    }


def _changed_answers(bundle: Backend, stored: dict[str, Any], tolerance: float) -> list[str]:
    try:
        texts = dict(stored["texts"])
        token_BT = np.array(stored["input_ids"], np.int64).reshape(2, -1)
        found = _answers(bundle, token_BT)
        errors = {
            name: measure(name, np.array(stored["answers"][name], float), values).error
            for name, values in found.items()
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


def _answers(bundle: Backend, token_BT: Ints) -> dict[str, Array]:
    segment = plain_segment(token_BT)
    found = {"states": bundle.encode(segment, None)[0]}
    if bundle.config.has_memory:
        _, mems = bundle.encode(replace(segment, keep=slice(0, token_BT.shape[1])), None)
        found["states with memory"] = bundle.encode(segment, mems)[0]
    if bundle.config.kind.outputs:
        (found["logits"], *_), _ = bundle.predict(
            segment, None, whole_passage(bundle, segment.real_BT)
        )
    return {name: values.ravel()[:: -(-values.size // NUMBERS)] for name, values in found.items()}
