"""What an export or a verification found."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from xlnet_ref.call.backend import Backend
from xlnet_ref.spec.arrays import Array
from xlnet_ref.tasks.inputs import window_for

from .expected import Difference


@dataclass(frozen=True)
class Report:
    """An error is max|bundle - spec| / max(1, max|spec|)."""

    problems: list[str]
    tolerance: float
    error: float | None = None  # None if the two could not be compared at all
    errors: dict[str, float] | None = None  # by graph
    label_agreement: float | None = None  # the share of the user's texts with the same answer
    batch_dependence: float | None = None  # between a text alone and padded in a batch
    text_rows: int = 0  # rows of the user's text; without any, the inputs were random tokens
    expected_rows: int = 0  # compared with a pipeline's
    differences: list[Difference] = field(default_factory=list)
    text_error: float | None = None  # int8's on text, with root mean squares for the maxima
    preprocessing: str | None = None  # how the bundle's input is made, in words

    @property
    def ok(self) -> bool:
        return not self.problems


def preprocessing(backend: Backend) -> str | None:
    if (tokenizer := backend.maybe_tokenizer) is None:
        return None
    manner = tokenizer.manner
    has_segments = manner.segment_ids and backend.config.segment_count not in (0, 1)
    parts = [
        "transformers' token ids" if manner.as_transformers else "the authors' token ids",
        "segment ids" if has_segments else "no segment ids",
        f"windows of {window_for(backend.config, tokenizer, None):,} tokens",
        f"special tokens in a text read as {'tokens' if manner.special_tokens else 'text'}",
    ]
    parts += [f"cut at {manner.max_length:,} tokens"] if manner.max_length else []
    return ", ".join(parts)


def source_sha256(tensors: Mapping[str, Array]) -> str:
    """Of the tensors as float32, so that it does not depend on the checkpoint's file format."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensors[name], "<f4").data)
    return digest.hexdigest()
