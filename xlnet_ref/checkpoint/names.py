"""transformers' tensor names and shapes, and the way between them and the spec's parameters."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..spec import bert
from ..spec.answers import Answerability, BeamHead, EndHead
from ..spec.arrays import Array, leaves
from ..spec.attention import Attention, ScoreTerms
from ..spec.backbone import Backbone
from ..spec.heads import Classifier
from ..spec.layer import FeedForward, Layer
from ..spec.model import Head, LanguageHead, Parameters
from ..spec.ops import Linear, Norm
from .config import ModelConfig
from .families import XLNET

Shape = tuple[int, ...]
Leaf = Callable[[str, Shape], Any]  # what stands in the tree for the tensor of this name and shape


def backbone_prefix(config: ModelConfig) -> str:
    return "" if not config.kind.outputs else config.family.prefix


def shapes(config: ModelConfig) -> dict[str, Shape]:
    """Every tensor that a model with this config has."""
    found: dict[str, Shape] = {}
    _model(config, found.setdefault)
    return found


def head_shapes(config: ModelConfig) -> dict[str, Shape]:
    """The tensors that a task's head adds to the backbone."""
    found: dict[str, Shape] = {}
    (_head if config.family is XLNET else _bert_head)(config, found.setdefault)
    return found


def below(config: ModelConfig, layers: int | None) -> frozenset[str]:
    """The tensors of the embeddings and of the lowest layers. None adds the rest, and a pooler."""
    if layers is None:
        return frozenset(x for x in shapes(config) if x.startswith(backbone_prefix(config)))
    backbone = _model(replace(config, n_layer=layers), lambda name, _: name).backbone
    return frozenset(leaves(backbone))


def to_tree(config: ModelConfig, tensors: Mapping[str, Array]) -> Parameters:
    """The spec's parameters. They share memory with `tensors`, so updates in place carry over."""
    dtype = next(iter(tensors.values())).dtype
    # Only `mask_emb` can be absent, and the callers that need it say so before it is read.
    absent = {backbone_prefix(config) + "mask_emb": np.zeros((1, 1, config.d_model), dtype)}
    every = {**absent, **tensors}
    return _model(config, lambda name, _: every[name])


def to_tensors(config: ModelConfig, tree: Parameters) -> dict[str, Array]:
    """Gradients, by name. A tensor that several layers share gets their sum."""
    found: dict[str, Array] = {}
    for name, x in zip(leaves(_model(config, lambda name, _: name)), leaves(tree), strict=True):
        found[name] = found[name] + x if name in found else x
    return found


def _linear(leaf: Leaf, name: str, outputs: int, inputs: int) -> Linear:
    return Linear(leaf(f"{name}.weight", (outputs, inputs)), leaf(f"{name}.bias", (outputs,)))


def _norm(leaf: Leaf, name: str, width: int) -> Norm:
    return Norm(leaf(f"{name}.weight", (width,)), leaf(f"{name}.bias", (width,)))


def _layer(config: ModelConfig, leaf: Leaf, name: str) -> Layer:
    D, H, E, F = config.d_model, config.n_head, config.d_head, config.d_inner
    attention = Attention(
        query_DHE=leaf(f"{name}.rel_attn.q", (D, H, E)),
        key_DHE=leaf(f"{name}.rel_attn.k", (D, H, E)),
        value_DHE=leaf(f"{name}.rel_attn.v", (D, H, E)),
        position_DHE=leaf(f"{name}.rel_attn.r", (D, H, E)),
        output_DHE=leaf(f"{name}.rel_attn.o", (D, H, E)),
        terms=ScoreTerms(
            content_bias_HE=leaf(f"{name}.rel_attn.r_w_bias", (H, E)),
            position_bias_HE=leaf(f"{name}.rel_attn.r_r_bias", (H, E)),
            segment_bias_HE=leaf(f"{name}.rel_attn.r_s_bias", (H, E)),
            segment_key_2HE=leaf(f"{name}.rel_attn.seg_embed", (2, H, E)),
        ),
    )
    return Layer(
        attention,
        _norm(leaf, f"{name}.rel_attn.layer_norm", D),
        FeedForward(
            _linear(leaf, f"{name}.ff.layer_1", F, D), _linear(leaf, f"{name}.ff.layer_2", D, F)
        ),
        _norm(leaf, f"{name}.ff.layer_norm", D),
    )


def _head(config: ModelConfig, leaf: Leaf) -> Head | None:
    D = config.d_model
    match config.head:
        case "language":
            return LanguageHead(leaf("lm_loss.bias", (config.vocab_size,)))
        case "sequence" | "choice":
            name, classes = "sequence_summary.summary", len(config.labels)
            summary = _linear(leaf, name, D, D) if config.summary_use_proj else None
            outputs = 1 if config.kind.ranks_options else classes
            return Classifier(summary, _linear(leaf, "logits_proj", outputs, D))
        case "token":
            return _linear(leaf, "classifier", len(config.labels), D)
        case "span":
            return _linear(leaf, "qa_outputs", 2, D)
        case "beam":
            return BeamHead(
                _linear(leaf, "start_logits.dense", 1, D),
                EndHead(
                    _linear(leaf, "end_logits.dense_0", D, 2 * D),
                    _norm(leaf, "end_logits.LayerNorm", D),
                    _linear(leaf, "end_logits.dense_1", 1, D),
                ),
                Answerability(
                    _linear(leaf, "answer_class.dense_0", D, 2 * D),
                    leaf("answer_class.dense_1.weight", (1, D)),
                ),
            )
    return None


def _bert_layer(config: ModelConfig, leaf: Leaf, depth: int) -> bert.BertLayer:
    D, F = config.d_model, config.d_inner
    stem = backbone_prefix(config) + config.family.layer.format(depth)
    names = (stem + part for part in config.family.parts.split())
    *attention, first_norm, expand, contract, second_norm = names
    return bert.BertLayer(
        bert.BertAttention(*(_linear(leaf, name, D, D) for name in attention)),
        _norm(leaf, first_norm, D),
        FeedForward(_linear(leaf, expand, F, D), _linear(leaf, contract, D, F)),
        _norm(leaf, second_norm, D),
    )


def _bert_head(config: ModelConfig, leaf: Leaf) -> Head | None:
    D, E, names = config.d_model, config.embedding_width, config.family.heads[config.head]
    dense = backbone_prefix(config) * names.dense.startswith("pooler") + names.dense
    match config.head:
        case "bare":
            return bert.Pooler(_linear(leaf, dense, D, D)) if config.has_pooler else None
        case "language":
            return bert.MaskedHead(
                _linear(leaf, dense, E, D),
                _norm(leaf, names.norm, E),
                leaf(f"{names.output}.bias", (config.vocab_size,)),
            )
        case "sequence" | "choice":
            outputs = 1 if config.kind.ranks_options else len(config.labels)
            return Classifier(_linear(leaf, dense, D, D), _linear(leaf, names.output, outputs, D))
    return _head(config, leaf)  # a single layer, which has the same name as XLNet's


def _bert(config: ModelConfig, leaf: Leaf) -> Parameters:
    stem, E = f"{backbone_prefix(config)}embeddings", config.embedding_width
    widen = f"{backbone_prefix(config)}encoder.embedding_hidden_mapping_in"

    def table(name: str, rows: int | None) -> Any:
        return leaf(f"{stem}.{name}_embeddings.weight", (rows, E)) if rows else None

    backbone = bert.BertBackbone(
        table("word", config.vocab_size),
        table("position", config.max_positions),
        table("token_type", config.segment_count),
        _norm(leaf, f"{stem}.LayerNorm", E),
        _linear(leaf, widen, config.d_model, E) if config.d_embedding else None,
        tuple(_bert_layer(config, leaf, depth) for depth in range(config.n_layer)),
    )
    return Parameters(backbone, _bert_head(config, leaf))


def _model(config: ModelConfig, leaf: Leaf) -> Parameters:
    if config.family is not XLNET:
        return _bert(config, leaf)
    prefix = backbone_prefix(config)
    backbone = Backbone(
        leaf(f"{prefix}word_embedding.weight", (config.vocab_size, config.d_model)),
        leaf(f"{prefix}mask_emb", (1, 1, config.d_model)),
        tuple(_layer(config, leaf, f"{prefix}layer.{depth}") for depth in range(config.n_layer)),
    )
    return Parameters(backbone, _head(config, leaf))
