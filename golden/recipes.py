"""The settings and inputs of each golden case. Nothing here comes from `xlnet_ref`.

The cases keep clear of the points where we differ on purpose: every row has a visible key, memory
holds no padding, and no summary reads a pad.
"""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

VOCABULARY, WIDTH, PAD, IGNORED = 17, 12, 5, -100
BASE = {
    "model_type": "xlnet",
    "vocab_size": VOCABULARY,
    "d_model": WIDTH,
    "n_layer": 2,
    "n_head": 3,
    "d_head": 4,
    "d_inner": 10,
    "ff_activation": "gelu_new",
    "layer_norm_eps": 1e-12,
    "untie_r": True,
    "attn_type": "bi",
    "bi_data": False,
    "clamp_len": -1,
    "same_length": False,
    "mem_len": None,
    "reuse_len": None,
    "dropout": 0.0,
    "summary_type": "last",
    "summary_use_proj": True,
    "summary_activation": "tanh",
    "summary_last_dropout": 0.0,
}
NARROW = {"d_model": 8, "n_head": 2, "d_head": 4, "d_inner": 6}  # so that large cases stay small


@dataclass(frozen=True)
class Recipe:
    name: str
    covers: str
    config: dict[str, Any]
    segments: list[Arrays]
    intermediates: bool  # also record attentions and hidden states
    memories: bool  # also record the memory after each segment
    weights_of: str = ""  # the case whose weights it has, if not its own

    @property
    def architecture(self) -> str:
        return self.config["architectures"][0].removeprefix("XLNet")

    def weight(self, name: str, shape: tuple[int, ...]) -> NDArray[np.float64]:
        """Large enough that every term of a score moves the output, and no gain is just 1."""
        rng = np.random.default_rng(zlib.crc32(f"{self.weights_of or self.name}/{name}".encode()))
        is_gain = name.lower().replace("_", "").endswith(("layernorm.weight", "layernorm/gamma"))
        # At full size these would make all tokens alike within ten layers, and so hide mistakes.
        is_mixing = name.endswith((".o", "/o/kernel", ".bias", "/bias", "/beta"))
        is_damped = self.config["n_layer"] > 10 and (is_gain or is_mixing)
        return rng.normal(float(is_gain), 0.1 if is_damped else 0.35, shape)


def recipe(
    name: str,
    covers: str,
    architecture: str,
    segments: list[Arrays],
    *,
    classes: int = 0,
    intermediates: bool = False,
    memories: bool = True,
    **settings: Any,
) -> Recipe:
    config = BASE | {"architectures": [f"XLNet{architecture}"]} | settings
    if classes:
        config["id2label"] = {str(index): f"LABEL_{index}" for index in range(classes)}
    return Recipe(name, covers, config, segments, intermediates, memories)


class Inputs:
    """Random arguments, under transformers' names."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def tokens(self, batch: int, length: int) -> Arrays:
        return {"input_ids": self.rng.integers(VOCABULARY, size=(batch, length))}

    def pairs(self, batch: int, length: int, pad: str = "") -> Arrays:
        """Segment ids 0, 1 and 2. With `pad`, rows have 0, 1 or 2 pads on that side."""
        position = np.arange(length)
        pads = np.arange(batch)[:, None] % 3 * bool(pad)
        first, stop = (pads, length) if pad == "left" else (0, length - pads)
        real = (position >= first) & (position < stop)
        second = position >= self.rng.integers(3, length - 2, size=(batch, 1))
        return {
            "input_ids": np.where(real, self.tokens(batch, length)["input_ids"], PAD),
            "token_type_ids": np.where(real, np.where(position == stop - 1, 2, second), 3),
        } | ({"attention_mask": real.astype(np.int64)} if pad else {})

    def targets(self, text: Arrays, count: int, *, labelled: bool = True) -> Arrays:
        """Targets in a random order, listed in another. The last row's last slot is unused."""
        batch, length = text["input_ids"].shape
        real = text.get("attention_mask", np.ones((batch, length)))
        hidden, mapping = np.zeros((batch, length, length)), np.zeros((batch, count, length))
        for row in range(batch):
            order = self.rng.permutation(np.flatnonzero(real[row]))[:count]
            for rank, position in enumerate(order):
                hidden[row, :, position] = 1
                hidden[row, order[rank + 1 :], position] = 0
            mapping[row, np.arange(count), self.rng.permutation(order)] = 1
        labels = np.take_along_axis(text["input_ids"], mapping.argmax(axis=2), axis=1)
        mapping[-1, -1], labels[-1, -1] = 0, IGNORED
        shown = text | {"perm_mask": hidden, "target_mapping": mapping}
        return shown | {"labels": labels} if labelled else shown

    def in_paper_order(self, text: Arrays, count: int) -> Arrays:
        """One row in which context too sees only what is earlier in the order, as in the paper."""
        length = text["input_ids"].shape[1]
        order = self.rng.permutation(length)
        rank = np.argsort(order)
        return text | {
            "perm_mask": 1.0 * (rank[:, None] <= rank)[None],
            "target_mapping": np.eye(length)[None, order[-count:]],
            "labels": text["input_ids"][:, order[-count:]],
        }

    def windows(self, *lengths: int, count: int) -> list[Arrays]:
        """One text. The last window has `count` labelled targets, and the others only a few."""
        *earlier, last = (self.pairs(1, length) for length in lengths)
        return [*(self.targets(t, 4, labelled=False) for t in earlier), self.targets(last, count)]

    def labelled(self, text: Arrays, classes: int) -> Arrays:
        return text | {"labels": self.rng.integers(classes, size=len(text["input_ids"]))}

    def tagged(self, text: Arrays, classes: int) -> Arrays:
        labels = self.rng.integers(classes, size=text["input_ids"].shape)
        return text | {"labels": np.where(text.get("attention_mask", 1), labels, IGNORED)}

    def choices(self, batch: int, count: int) -> Arrays:
        flat = self.pairs(batch * count, 7, "left")
        return self.labelled({k: v.reshape(batch, count, -1) for k, v in flat.items()}, count)

    def passage(self) -> Arrays:
        """Three right-padded rows. An answer lies in the first four tokens, or at `<cls>`."""
        text = self.pairs(3, 9, "right")
        cls_index = text["attention_mask"].sum(axis=1) - 1
        allowed = (np.arange(9) < 4) | (np.arange(9) == cls_index[:, None])
        return text | {"p_mask": 1.0 - allowed, "cls_index": cls_index}


def spans() -> Arrays:
    return {"start_positions": np.array([1, 7, 0]), "end_positions": np.array([3, 7, 2])}


def recipes_of_both(make: Inputs) -> list[Recipe]:
    classifier, lm = "ForSequenceClassification", "LMHeadModel"
    return [
        recipe(
            "padding_relu_clamp",
            "left padding, segment ids, relu, clamp_len, three layers",
            "Model",
            [make.pairs(3, 8, "left")],
            ff_activation="relu",
            clamp_len=3,
            n_layer=3,
            intermediates=True,
        ),
        recipe(
            "causal_same_length",
            "causal attention with same_length, over three segments",
            lm,
            [make.tokens(2, 4), make.tokens(2, 3), make.tagged(make.tokens(2, 6), VOCABULARY)],
            attn_type="uni",
            same_length=True,
            mem_len=5,
        ),
        recipe(
            "pretraining",
            "two streams with bi_data, clamp_len, mem_len, reuse_len and an unused target slot",
            lm,
            [make.targets(make.pairs(4, n), 3, labelled=n == 8) for n in (6, 7, 8)],
            bi_data=True,
            clamp_len=9,
            mem_len=6,
            reuse_len=4,
        ),
        recipe(
            "classification",
            "one label of four, from the last token of left-padded rows",
            classifier,
            [make.labelled(make.pairs(3, 7, "left"), 4)],
            classes=4,
        ),
        recipe(
            "regression_mean",
            "regression, from the mean of all tokens",
            classifier,
            [make.pairs(3, 6) | {"labels": make.rng.normal(size=3)}],
            classes=1,
            summary_type="mean",
        ),
    ]


def variations() -> list[Recipe]:
    """The plain case with one thing changed, so that a port which lacks much still gets most.

    Most keep only its first layer, as the cases are in the wheel.
    """
    make = Inputs(4)
    text, rows = make.pairs(2, 9), make.tokens(5, 9)
    real = 1 * (np.arange(9) < np.array([[4], [9], [1], [7], [6]]))
    by_row = make.rng.integers(3, size=(5, 9))

    def varied(
        name: str, covers: str, *segments: Arrays, head: str = "LMHeadModel", **settings: Any
    ) -> Recipe:
        settings = {"ff_activation": "gelu", "n_layer": 1} | settings
        return replace(recipe(name, covers, head, list(segments), **settings), weights_of="plain")

    return [
        varied("plain_one_row", "the token ids of one text, and nothing else", make.tokens(1, 9)),
        varied("plain_one_token", "texts of one token", make.tokens(3, 1)),
        varied(
            "plain_segments", "segment ids that differ by row", rows | {"token_type_ids": by_row}
        ),
        varied(
            "plain_right_padding",
            "five texts of different lengths, padded on the right",
            rows | {"attention_mask": real},
        ),
        varied(
            "plain_left_padding",
            "five texts of different lengths, padded on the left",
            rows | {"attention_mask": real[:, ::-1].copy()},
        ),
        varied("plain_long", "one text of 560 tokens", make.pairs(1, 560)),
        varied("plain_no_head", "the model without a head", text, head="Model"),
        varied("plain_relu", "relu", text, ff_activation="relu"),
        varied("plain_gelu_new", "the tanh form of GELU", text, ff_activation="gelu_new"),
        varied("plain_eps", "a large layer_norm_eps", text, layer_norm_eps=1e-2),
        varied("plain_clamp_len", "clamp_len", text, clamp_len=3),
        varied("plain_causal", "causal attention", text, attn_type="uni"),
        varied("plain_memory", "memory", text, make.pairs(2, 6), make.pairs(2, 7), n_layer=2),
        varied(
            "plain_targets", "perm_mask and target_mapping", make.targets(text, 3, labelled=False)
        ),
        varied("plain_labels", "a label for each token", make.tagged(text, VOCABULARY)),
        varied(
            "plain_causal_memory",
            "causal attention with memory",
            *(make.tokens(2, length) for length in (5, 4, 6)),
            attn_type="uni",
            n_layer=2,
        ),
    ]


def transformers_recipes() -> list[Recipe]:
    make, classifier = Inputs(1), "ForSequenceClassification"
    embedded = {"inputs_embeds": make.rng.normal(size=(2, 5, WIDTH))}
    return [
        *recipes_of_both(make),
        recipe(
            "two_streams",
            "two streams on padded rows, erf GELU, both streams' attentions and hidden states",
            "LMHeadModel",
            [make.targets(make.pairs(3, 7, "left"), 2)],
            ff_activation="gelu",
            intermediates=True,
        ),
        recipe(
            "unbounded_memory",
            "memory with no mem_len, a segment of one token, a large layer_norm_eps",
            "Model",
            [make.pairs(2, 6), make.tokens(2, 1), make.pairs(2, 7, "right")],
            ff_activation="gelu",
            layer_norm_eps=1e-2,
            intermediates=True,
        ),
        recipe(
            "inputs_embeds",
            "embeddings in place of token ids, and their gradient; a summary with no activation",
            "ForSequenceClassification",
            [embedded | {"labels": np.array([1, 0])}],
            classes=2,
            summary_type="cls_index",
            summary_activation="linear",
        ),
        recipe(
            "multi_label_first",
            "several labels, from the first token of right-padded rows; tanh with no projection",
            classifier,
            [make.pairs(3, 7, "right") | {"labels": 1.0 * (make.rng.random((3, 4)) < 0.5)}],
            classes=4,
            problem_type="multi_label_classification",
            summary_type="first",
            summary_use_proj=False,
        ),
        recipe(
            "tagging",
            "a label for each token, padding ignored",
            "ForTokenClassification",
            [make.tagged(make.pairs(3, 7, "left"), 5)],
            classes=5,
            ff_activation="gelu",
        ),
        recipe("multiple_choice", "three choices", "ForMultipleChoice", [make.choices(2, 3)]),
        recipe(
            "simple_answers",
            "independent start and end",
            "ForQuestionAnsweringSimple",
            [make.pairs(3, 9) | spans()],
        ),
        recipe(
            "beam_answers",
            "an end given the true start; the loss has no answerability term",
            "ForQuestionAnswering",
            [make.passage() | spans()],
        ),
        recipe(
            "plain",
            "token ids and segment ids, and nothing else",
            "LMHeadModel",
            [make.pairs(2, 9)],
            ff_activation="gelu",
        ),
        recipe(
            "paper_order",
            "the paper's own masks, in which context is ordered too; memory",
            "LMHeadModel",
            [make.pairs(1, 6), make.in_paper_order(make.pairs(1, 9), 3)],
            **NARROW,
            ff_activation="gelu",
            mem_len=4,
        ),
        recipe(
            "deep",
            "24 layers, with two streams and memory",
            "LMHeadModel",
            make.windows(12, 14, 20, count=6),
            **NARROW,
            n_layer=24,
            mem_len=18,
            memories=False,
        ),
        recipe(
            "long",
            "300 tokens, 140 targets, and a memory of 600 with no mem_len",
            "LMHeadModel",
            make.windows(310, 290, 300, count=141),
            **NARROW,
            ff_activation="gelu",
            memories=False,
        ),
        *variations(),
        recipe(
            "beam_answers_eps",
            "the beam head's own norm, under a large layer_norm_eps",
            "ForQuestionAnswering",
            [make.passage() | spans()],
            n_layer=1,
            layer_norm_eps=0.1,
        ),
    ]


def authors_recipes() -> list[Recipe]:
    make = Inputs(2)
    return [
        *recipes_of_both(make),
        recipe(
            "causal_two_streams",
            "causal attention with targets and memory, at batch 2",
            "LMHeadModel",
            [make.pairs(2, 6), make.targets(make.pairs(2, 7, "right"), 3)],
            attn_type="uni",
            mem_len=4,
        ),
        recipe(
            "first_no_projection",
            "the first token of right-padded rows, with neither projection nor tanh",
            "ForSequenceClassification",
            [make.labelled(make.pairs(3, 7, "right"), 2)],
            classes=2,
            summary_type="first",
            summary_use_proj=False,
            summary_activation="linear",
        ),
        recipe("race", "four choices", "ForMultipleChoice", [make.choices(2, 4)]),
        recipe(
            "squad",
            "the beam head in training, with answerability",
            "ForQuestionAnswering",
            [make.passage() | spans() | {"is_impossible": np.array([0.0, 1.0, 0.0])}],
        ),
        recipe(
            "squad_inference",
            "the beam head's ends for the most likely start",
            "ForQuestionAnswering",
            [make.passage()],
        ),
        recipe(
            "deep_and_long",
            "12 layers, 200 tokens, and a memory cut to 540",
            "LMHeadModel",
            make.windows(280, 290, 200, count=34),
            **NARROW,
            n_layer=12,
            mem_len=540,
            memories=False,
        ),
        recipe(
            "wide_heads",
            "n_head * d_head unlike d_model, with two streams and memory",
            "LMHeadModel",
            [make.pairs(2, 6), make.targets(make.pairs(2, 7), 3)],
            n_head=2,
            d_head=7,
            mem_len=4,
        ),
    ]


def rows_to_permute() -> list[tuple[NDArray[np.int64], NDArray[np.bool_], int]]:
    """Tokens, which of them are chosen for prediction, and `perm_size`. 3 is <cls>, 4 is <sep>."""
    rng = np.random.default_rng(3)
    sizes = [(4, 4), (8, 8), (8, 2), (12, 4), (16, 16), (30, 10), (256, 256), (512, 256)]
    return [
        (rng.integers(VOCABULARY, size=length), rng.random(length) < share, perm_size)
        for length, perm_size in sizes
        for share in (1 / 6, 0.6, 1)
    ]
