"""A layer's states: one vector for each text, or one for each token."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..call.backend import Backend, Mems
from ..checkpoint.config import ModelConfig
from ..checkpoint.sentence import Dense, Normalize, SentenceModules
from ..errors import XLNetError, option_name
from ..options import bool_option, check_int, choice_option, int_option, str_option
from ..spec.activations import ACTIVATIONS
from ..spec.arrays import Array
from ..spec.backbone import Segment
from ..spec.heads import last_real
from ..spec.losses import sigmoid
from ..text import layout
from ..text.tokenizer.settings import MIN_WINDOW
from . import inputs
from .task import Task, TruncationOptions
from .windows import Document, Windows, joined, read_documents, weighted_mean

POOLINGS = ("mean", "cls", "max", "none")
STEP_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "GELU": lambda x: ACTIVATIONS["gelu"](x)[0],
    "Sigmoid": sigmoid,
}


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(TruncationOptions):
    pooling: str | None = choice_option(
        None,
        "none gives a vector for each token (default: the folder's modules, or mean)",
        POOLINGS,
    )
    layer: int = int_option(-1, "0 is the embeddings, 1 the first layer and -1 the last", -math.inf)
    normalize: bool | None = bool_option(None, "scale to length 1 (default: if the folder says so)")
    prompt_name: str | None = str_option(
        None, "put this prompt of the folder's before each text", "NAME"
    )
    dimensions: int | None = int_option(
        None, "keep only the first so many (default: as the folder says)"
    )


def own_length(backend: Backend) -> int | None:
    """Where sentence-transformers cuts a text."""
    limits = filter(None, (backend.tokenizer.model_max_length, backend.config.max_tokens))
    return (backend.modules and backend.modules.max_length) or min(limits, default=None)


def modules_for(backend: Backend, options: EmbedOptions) -> SentenceModules:
    """The folder's own, unless the user names a pooling."""
    pooling, own = options.pooling, backend.modules or SentenceModules(())
    if pooling == "cls":
        modules = SentenceModules(("last" if backend.row_format.layout.summary else "first",))
    elif pooling or not (own.poolings or own.lacking):
        modules = SentenceModules((pooling or "mean",))
    elif own.lacking:
        raise _lacks(own.lacking)
    else:
        modules = replace(own, max_length=own_length(backend))
    if options.prompt_name is not None:
        modules = replace(modules, prompt=named_prompt(backend, options.prompt_name))
    if modules.prompt and not modules.pools_prompt:
        raise _lacks("Pooling without the prompt")
    if options.normalize is not None and modules.after[-1:] == (Normalize(),):
        modules = replace(modules, after=modules.after[:-1])
    if (width := _width(backend, replace(modules, dimensions=None))) < (options.dimensions or 0):
        raise XLNetError(f"{option_name('dimensions')} is over this model's {width}. Leave it out.")
    return replace(modules, dimensions=options.dimensions or modules.dimensions)


def named_prompt(backend: Backend, name: str) -> str:
    prompts = backend.modules.prompts if backend.modules else {}
    if name not in prompts:
        raise XLNetError(
            f"The model has no prompt {name!r:.40}. It has {', '.join(prompts) or 'none':.200}. "
            "Name one of those, or write the prompt into each text."
        )
    return prompts[name]


def _lacks(step: str) -> XLNetError:
    return XLNetError(
        f"This sentence-transformers model has a step that embed lacks: {step}. Use "
        f"sentence-transformers, or name a {option_name('pooling')} to go without its modules."
    )


def _width(backend: Backend, modules: SentenceModules) -> int:
    return int(
        finish(modules, np.zeros((0, backend.config.d_model * len(modules.poolings)))).shape[1]
    )


def embed(
    backend: Backend, texts: Iterable[inputs.Text | inputs.Tokens], options: EmbedOptions
) -> Iterator[Array]:
    """An array [texts, width]; or with the pooling "none", an array [tokens, width] for each text.

    A text may be given as its token ids, without the special ones. A sentence-transformers model
    runs its folder's modules, unless a pooling is named.
    """
    config, tokenizer, modules = backend.config, backend.row_format, modules_for(backend, options)
    window, max_length = options.window, options.max_length
    if window is None and modules.max_length:  # such a model was trained on single windows
        window = min(max(modules.max_length, MIN_WINDOW), inputs.longest_window(config))
    size = inputs.window_for(config, tokenizer, window)
    depth = check_int("layer", options.layer, -config.n_layer - 1, config.n_layer) % (
        config.n_layer + 1
    )
    if depth < config.n_layer:
        backend = backend.first_layers(depth)
    per_token = modules.poolings == ("none",)

    def own_ids(value: Any) -> tuple[list[int], list[int] | None]:
        if inputs.is_ids(value):
            prompt = backend.tokenizer.ids(modules.prompt.rstrip()) if modules.prompt else []
            return prompt + inputs.ids_of(backend, value), None
        first, second = inputs.text_pair(value)
        first = modules.prompt + first
        if modules.lower_case:
            first, second = first.lower(), second and second.lower()
        return backend.tokenizer.pair_ids(first, second)

    def document(value: Any) -> Document:
        most = max_length or modules.max_length
        pair = layout.cut(tokenizer, *own_ids(value), most, options.truncation_side)
        if per_token:  # no token is repeated, so the rows line up with `tokenizer.encode`
            return list(layout.stream_windows(tokenizer, layout.row(tokenizer, *pair), size))
        return list(layout.windows(tokenizer, *pair, size))

    def pooled(segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        real_BT = segment.real_BT
        end_B = {"first": real_BT.argmax(axis=1), "last": last_real(real_BT)}
        if end_B.keys() >= set(modules.poolings):  # the last layer can skip the other rows
            read_BN = np.stack([end_B[name] for name in modules.poolings], axis=1)
            return backend.encode(replace(segment, read_BN=read_BN), mems)
        h_BTD, mems = backend.encode(segment, mems)

        def pool(name: str) -> Any:
            if name in end_B:
                return h_BTD[np.arange(len(h_BTD)), end_B[name]]
            if name == "max":
                return np.max(h_BTD, axis=1, where=real_BT[:, :, None], initial=-np.inf)
            return np.mean(h_BTD, axis=1, where=real_BT[:, :, None])

        return np.stack([pool(name) for name in modules.poolings], axis=1), mems

    documents = inputs.parsed(texts, document)
    for windows in read_documents(
        backend, documents, size, backend.encode if per_token else pooled
    ):
        x = finish(modules, joined(tokenizer, windows) if per_token else _vector(modules, windows))
        yield _normalized(x) if options.normalize else x


def _vector(modules: SentenceModules, windows: Windows) -> Array:
    """Each window has a row for each pooling."""
    mean_ND, max_ND = weighted_mean(windows), np.max([rows for _, rows in windows], axis=0)
    is_max_N1 = np.array([[name == "max"] for name in modules.poolings])
    return np.where(is_max_N1, max_ND, mean_ND).ravel()


def finish(modules: SentenceModules, x: Array) -> Array:
    """Take the modules that follow the pooling."""
    for step in modules.after:
        if not isinstance(step, Dense):
            x = _normalized(x)
        elif step.weight_OI.shape[1] == x.shape[-1]:
            x = STEP_ACTIVATIONS[step.activation](x @ step.weight_OI.T + step.bias_O)
        else:
            raise XLNetError(
                f"A Dense step takes {step.weight_OI.shape[1]} numbers, but gets {x.shape[-1]}. "
                "Use the folder as sentence-transformers saved it, or name a `pooling`."
            )
    return x[..., : modules.dimensions]


def _normalized(x: Array) -> Array:
    unit: Array = x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)
    return unit


def stacked(backend: Backend, vectors: list[Array], options: EmbedOptions) -> Array | list[Array]:
    if options.pooling == "none":
        return vectors
    width = _width(backend, modules_for(backend, options))
    return np.stack(vectors) if vectors else np.zeros((0, width), np.float32)


def _cells(vectors: Array, _: ModelConfig) -> list[Any]:
    return [" ".join(f"{x:.7g}" for x in row) for row in np.atleast_2d(vectors).tolist()]


TASK = Task(
    name="embed",
    summary="Turn texts into vectors.",
    example="--input texts.txt --json",
    input=inputs.PairInput,
    options=EmbedOptions,
    run=embed,
    result=np.ndarray,
    json=lambda vectors: {"embedding": vectors},
    cells=_cells,
)
