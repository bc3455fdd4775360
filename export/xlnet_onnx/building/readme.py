"""The README of a standalone folder, for a team that has only onnxruntime."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from xlnet_ref.call.backend import Backend
from xlnet_ref.checkpoint.config import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from xlnet_ref.checkpoint.sentence import Normalize
from xlnet_ref.version import __version__

from ..checking.standalone import INPUTS, saved_length
from ..running.standalone import TOKENIZER, Standalone

_MEANINGS = {
    "input_ids": "The tokens, with the special ones",
    "attention_mask": "1 on a token, and 0 on padding",
    "token_type_ids": "The segment of each token",
}
_SCORES = {
    SINGLE_LABEL: "The softmax of a row of `logits` gives each label's probability. The answer is "
    "the label with the largest.",
    MULTI_LABEL: "The sigmoid of each of `logits` is that label's probability. The answer is every "
    "label above 0.5.",
    REGRESSION: "`logits` holds the predicted numbers themselves.",
}


def readme(
    spec: Backend, record: Standalone, files: list[str], example: Mapping[str, Any], longest: int
) -> str:
    config = spec.config
    side = "either side" if config.has_memory else "the right"
    parts = [
        f"# {config.architecture}",
        f"`model.onnx` is the whole model in {record.precision}, exported by xlnet-ref "
        f"{__version__}. It has standard operators only, and opens from a path or from bytes on "
        "onnxruntime 1.17 or later.",
        "## From text to inputs",
        *_tokenizing(spec, files),
        "## The model",
        "\n".join(
            ["| Name | Type | Shape | Meaning |", "|---|---|---|---|", *_rows(spec, example)]
        ),
        f"Every input is required. For a batch, pad the rows on {side} with 0 in every input.",
        f"**The longest text is {longest:,} tokens**, with the special ones. Cut or split a longer "
        "one: xlnet-ref never reads more at once.",
        "## From outputs to an answer",
        *_answering(spec),
        "## Check your code",
        "Each line of `examples.jsonl` has a text, the inputs that it must give, and the model's "
        "outputs, each without its batch axis. Your inputs must be equal. Your outputs may differ "
        f"by {record.tolerance:g} times the largest value, or times 1 if that is more. "
        "`xlnet-onnx verify` checks this folder in the same way.",
    ]
    return "\n\n".join(parts) + "\n"


def _rows(spec: Backend, example: Mapping[str, Any]) -> Iterator[str]:
    per_token = spec.config.kind.reads != "summary"
    for name, value in example.items():
        if name in INPUTS:
            yield f"| `{name}` | int64 | batch, length | Input. {_MEANINGS[name]}. |"
        elif not name.startswith("text"):
            axes = [*map(str, np.shape(value))]
            axes[:1] = ["length"] if axes and per_token and name != "pooler_output" else axes[:1]
            yield f"| `{name}` | float32 | {', '.join(['batch', *axes])} | Output |"


def _tokenizing(spec: Backend, files: list[str]) -> Iterator[str]:
    if (tokenizer := spec.maybe_tokenizer) is None:
        yield "The model has no tokenizer. Give it ids as in its training."
        return
    most, is_literal = saved_length(spec, tokenizer), tokenizer.manner.special_tokens
    if TOKENIZER in files:
        yield (
            "`tokenizer.onnx` runs on the CPU. It takes `text` and `text_pair`, each "
            "the UTF-8 bytes as uint8 `[bytes]`. An empty `text_pair` means none, and an invalid "
            "byte is read as U+FFFD. Its outputs are exactly the model's inputs, by name, as "
            "`[1, length]`. `tokenizer.json` has the vocabulary, but can give other ids."
        )
    else:
        yield (
            "There is no `tokenizer.onnx`, as that serves only Unigram vocabularies with the usual "
            "rules. Read `tokenizer.json` with Hugging Face's `tokenizers` library, which follows "
            "the rules below only if you set it to. Feed the model only its own inputs."
        )
    if tokenizer.manner.pairs:
        yield "The model was trained on pairs of texts."
    if most:
        yield f"A text is cut at {most} tokens, as in training."
    yield f"A special token's name in a text {'is that token' if is_literal else 'stays text'}."


def _answering(spec: Backend) -> Iterator[str]:
    config, kind, modules = spec.config, spec.config.kind, spec.modules
    if kind.classifies:
        yield _SCORES[config.problem]
    elif kind.tags_tokens:
        yield (
            "Each token's tag is the label with the largest of its `logits`. Pass over the special "
            "tokens. A word has the tag of its first token that holds a character."
        )
    elif kind.ranks_options:
        yield (
            "Make a row for each option, with the context as `text`, and the question, a space and "
            "the option as `text_pair`. The softmax of `logits` over those rows ranks the options."
        )
    elif kind.finds_answers:
        is_first = spec.maybe_tokenizer is None or spec.maybe_tokenizer.layout.question_first
        yield (
            f"The question is the {'first' if is_first else 'second'} text; the other is its "
            "context. "
            "The answer is the span of the context's tokens whose first has the largest "
            "`start_logits` and whose last, at or after it, the largest `end_logits`. Logits "
            "outside the context are not masked."
        )
        if kind.follows_start:
            yield (
                "`end_logits` follows the row's most likely start. The sigmoid of `cls_logits` is "
                "the probability that there is no answer."
            )
    elif modules and modules.poolings:
        dense = "a dense layer that is not in this folder"
        steps = [
            "scaling to length 1" if isinstance(x, Normalize) else dense for x in modules.after
        ]
        steps += [f"keeping the first {modules.dimensions} numbers"] if modules.dimensions else []
        pooling = f"the {' and the '.join(modules.poolings)} of its tokens' `last_hidden_state`"
        yield f"A text's vector is {', then '.join([pooling, *steps])}. Leave out padding."
        if modules.prompt:
            yield f"Put this before each text:\n\n    {json.dumps(modules.prompt)}"
    else:
        yield "A text's vector is the mean of its tokens' `last_hidden_state`. Leave out padding."
    if kind.has_classes:
        yield (
            "These are the labels, in order. The model's metadata has them as `labels`, and singly "
            "as `label.0` and so on."
        )
        yield "    " + json.dumps(config.labels, ensure_ascii=False)
