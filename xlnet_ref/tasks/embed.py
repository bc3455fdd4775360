"""A layer's states: one vector for each text, or one for each token."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..call.backend import Backend, Mems
from ..checkpoint.sentence import Dense, Normalize, Steps
from ..errors import XLNetError
from ..spec.activations import ACTIVATIONS
from ..spec.arrays import Array
from ..spec.backbone import Segment
from ..spec.heads import last_real
from ..spec.losses import sigmoid
from ..text import layout
from . import inputs
from .recurrence import Document, Windows, joined, read_documents, weighted_mean

POOLINGS = ("mean", "cls", "max", "none")
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "GELU": lambda x: ACTIVATIONS["gelu"](x)[0],
    "Sigmoid": sigmoid,
}


def steps_for(backend: Backend, pooling: str | None, normalize: bool | None) -> Steps:
    """The folder's own steps, unless the user names a pooling."""
    inputs.one_of("pooling", pooling, POOLINGS)
    inputs.one_of("normalize", normalize, (True, False))
    steps, tokenizer = backend.steps, backend.tokenizer
    if pooling == "cls":
        steps = Steps(("last" if tokenizer.form.summary else "first",))
    elif pooling or steps is None:
        steps = Steps((pooling or "mean",))
    elif steps.lacking:
        raise XLNetError(
            f"This sentence-transformers model has a step that embed lacks: {steps.lacking}. "
            "Use sentence-transformers, or name a `pooling` (--pooling) to go without its steps."
        )
    elif steps.max_length is None:
        limits = filter(None, (tokenizer.model_max_length, backend.config.max_positions))
        steps = replace(steps, max_length=min(limits, default=None))
    if normalize is None:
        return steps
    after = steps.after[:-1] if steps.after[-1:] == (Normalize(),) else steps.after
    return replace(steps, after=(*after, Normalize()) if normalize else after)


def embed(
    backend: Backend,
    texts: Iterable[inputs.Text],
    steps: Steps,
    *,
    layer: int = -1,
    window: int | None = None,
    max_length: int | None = None,
) -> Iterator[Array]:
    config, tokenizer = backend.config, backend.tokenizer
    if window is None and steps.max_length:  # such a model was trained on single windows
        window = min(max(steps.max_length, layout.MIN_WINDOW), inputs.longest_window(config))
    size = inputs.window_for(config, tokenizer, window, max_length)
    depth = inputs.whole("layer", layer, -config.n_layer - 1, config.n_layer) % (config.n_layer + 1)
    if depth < config.n_layer:
        backend = backend.first_layers(depth)
    per_token = steps.poolings == ("none",)

    def document(value: Any) -> Document:
        first, second = inputs.text_pair(value)
        first = steps.prompt + first
        if steps.lower_case:
            first, second = first.lower(), second and second.lower()
        pair = inputs.token_pair(tokenizer, first, second, max_length or steps.max_length)
        if per_token:  # no token is repeated, so the rows line up with `tokenizer.encode`
            return list(layout.stream_windows(tokenizer, layout.row(tokenizer, *pair), size))
        return list(layout.windows(tokenizer, *pair, size))

    def pooled(segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        real_BT = segment.real_BT
        end_B = {"first": real_BT.argmax(axis=1), "last": last_real(real_BT)}
        if end_B.keys() >= set(steps.poolings):  # the last layer can skip the other rows
            read_BN = np.stack([end_B[name] for name in steps.poolings], axis=1)
            return backend.encode(replace(segment, read_BN=read_BN), mems)
        h_BTD, mems = backend.encode(segment, mems)

        def pool(name: str) -> Any:
            if name in end_B:
                return h_BTD[np.arange(len(h_BTD)), end_B[name]]
            if name == "max":
                return np.max(h_BTD, axis=1, where=real_BT[:, :, None], initial=-np.inf)
            return np.mean(h_BTD, axis=1, where=real_BT[:, :, None])

        return np.stack([pool(name) for name in steps.poolings], axis=1), mems

    documents = inputs.parsed(texts, document)
    for windows in read_documents(
        backend, documents, size, backend.encode if per_token else pooled
    ):
        yield finish(steps, joined(tokenizer, windows) if per_token else _vector(steps, windows))


def _vector(steps: Steps, windows: Windows) -> Array:
    """Each window has a row for each pooling."""
    mean_ND, max_ND = weighted_mean(windows), np.max([rows for _, rows in windows], axis=0)
    is_max_N1 = np.array([[name == "max"] for name in steps.poolings])
    return np.where(is_max_N1, max_ND, mean_ND).ravel()


def finish(steps: Steps, x: Array) -> Array:
    """Take the steps that follow the pooling."""
    for step in steps.after:
        if not isinstance(step, Dense):
            x = x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)
        elif step.weight_OI.shape[1] == x.shape[-1]:
            x = _ACTIVATIONS[step.activation](x @ step.weight_OI.T + step.bias_O)
        else:
            raise XLNetError(
                f"A Dense step takes {step.weight_OI.shape[1]} numbers, but gets {x.shape[-1]}. "
                "Use the folder as sentence-transformers saved it, or name a `pooling`."
            )
    return x
