"""A record for each kind of head, and one for what each family's files call things.

`names.py` lists their tensors.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from ..spec import losses
from ..spec.config import Config
from ..spec.model import Loss


@dataclass(frozen=True)
class HeadKind:
    description: str
    reads: Literal["summary", "rows"]  # one state for a text, or each row that it is given
    outputs: tuple[str, ...]  # under transformers' names
    keywords: tuple[str, ...]  # of the array call, beyond those that describe the text
    loss: Loss | None  # (*logits, label); `ModelConfig.loss` also knows a classifier's problem
    is_trained: bool = True  # for a task: not a bare or a pretrained model
    has_classes: bool = False  # its logits stand for the config's labels
    classifies: bool = False  # it gives a text labels or numbers, as the config's `problem` says
    ranks_options: bool = False  # each option is a row of the batch, with one logit
    predicts_tokens: bool = False  # its logits stand for the vocabulary

    @property
    def finds_answers(self) -> bool:
        return "start_logits" in self.outputs

    @property
    def follows_start(self) -> bool:
        """Whether it finds an answer's end given its start, and so takes a `Passage`."""
        return "cls_logits" in self.outputs

    @property
    def tags_tokens(self) -> bool:
        return self.has_classes and self.reads == "rows"


_ANSWERS = ("start_positions", "end_positions", "cls_index", "is_impossible", "p_mask")
HEADS = {
    "bare": HeadKind("no head", "rows", (), ("target_mapping",), None, is_trained=False),
    "language": HeadKind(
        "a language-model head",
        "rows",
        ("logits",),
        ("target_mapping", "labels"),
        losses.cross_entropy,
        is_trained=False,
        predicts_tokens=True,
    ),
    "sequence": HeadKind(
        "a classification head",
        "summary",
        ("logits",),
        ("labels",),
        losses.cross_entropy,
        has_classes=True,
        classifies=True,
    ),
    "token": HeadKind(
        "a tagging head",
        "rows",
        ("logits",),
        ("labels",),
        losses.cross_entropy,
        has_classes=True,
    ),
    "choice": HeadKind(
        "a multiple-choice head",
        "summary",
        ("logits",),
        ("labels",),
        losses.choice_loss,
        ranks_options=True,
    ),
    "span": HeadKind(
        "an answer head",
        "rows",
        ("start_logits", "end_logits"),
        _ANSWERS,
        losses.simple_answer_loss,
    ),
    "beam": HeadKind(
        "an answer head",
        "rows",
        ("start_logits", "end_logits", "cls_logits"),
        _ANSWERS,
        losses.beam_answer_loss,
    ),
}


@dataclass(frozen=True)
class HeadNames:
    architecture: str  # transformers' class
    output: str = ""  # the layer that gives the logits, by which the head is recognised
    dense: str = ""  # in a BERT, the layer before that
    norm: str = ""  # and the language head's norm


@dataclass(frozen=True)
class Family:
    title: str
    prefix: str  # of the backbone's tensors, in a model that has a head
    embedding: str
    tied: str  # the language head's weight, which is the embedding again
    heads: Mapping[str, HeadNames]  # a fine-tuned file may still hold the last, the language head
    keys: Mapping[str, str]  # a field of `ModelConfig`, and its key in config.json
    defaults: Mapping[str, Any] = field(default_factory=dict)  # where they are not XLNet's
    required: Mapping[str, Any] = field(default_factory=dict)  # keys with one value that we run
    needless: tuple[str, ...] = ()  # tensors that files carry without using them
    layer: str = ""  # in a BERT, what comes before each of `parts`; {} is the layer's number
    parts: str = ""  # query, key, value, output, norm, expand, contract, norm


_COMMON = ("vocab_size", "initializer_range", "problem_type")
_ONLY_BERT = ("frozen_token", "positions_skip_padding")
_XLNET_KEYS = (
    *(setting.name for setting in fields(Config) if setting.name not in _ONLY_BERT),
    *("d_model", "n_layer", "d_head", "d_inner", "mem_len", "reuse_len", "objective"),
    *("summary_use_proj", "start_n_top", "end_n_top"),
)
XLNET = Family(
    title="XLNet",
    prefix="transformer.",
    embedding="word_embedding.weight",
    tied="lm_loss.weight",
    heads={
        "bare": HeadNames("XLNetModel"),
        "sequence": HeadNames("XLNetForSequenceClassification", "logits_proj"),
        "choice": HeadNames("XLNetForMultipleChoice", "logits_proj"),
        "token": HeadNames("XLNetForTokenClassification", "classifier"),
        "beam": HeadNames("XLNetForQuestionAnswering", "start_logits.dense"),
        "span": HeadNames("XLNetForQuestionAnsweringSimple", "qa_outputs"),
        "language": HeadNames("XLNetLMHeadModel", "lm_loss"),
    },
    keys={key: key for key in (*_COMMON, *_XLNET_KEYS)},
)


def _bert_heads(
    title: str, language: tuple[str, str, str], dense: str = "pooler.dense", sequence: str = ""
) -> dict[str, HeadNames]:
    """`dense` takes the first token. A `sequence` head may have that layer inside itself."""
    own = (f"{sequence}.out_proj", f"{sequence}.dense") if sequence else ("classifier", dense)
    return {
        "bare": HeadNames(f"{title}Model", "", dense),
        "sequence": HeadNames(f"{title}ForSequenceClassification", *own),
        "choice": HeadNames(f"{title}ForMultipleChoice", "classifier", dense),
        "token": HeadNames(f"{title}ForTokenClassification", "classifier"),
        "span": HeadNames(f"{title}ForQuestionAnswering", "qa_outputs"),
        "language": HeadNames(f"{title}ForMaskedLM", *language),
    }


_BERT_KEYS = {key: key for key in _COMMON} | {
    "max_positions": "max_position_embeddings",
    "frozen_token": "pad_token_id",
}
_BERT_DEFAULTS = {
    **{"vocab_size": 30522, "d_model": 768, "n_head": 12, "d_inner": 3072, "max_positions": 512},
    **{"mem_len": None, "objective": "mlm", "summary_type": "first", "frozen_token": 0},
}
BERT = Family(
    title="BERT",
    prefix="bert.",
    embedding="embeddings.word_embeddings.weight",
    tied="cls.predictions.decoder.weight",
    heads=_bert_heads(
        "Bert",
        (
            "cls.predictions",
            "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm",
        ),
    ),
    keys=_BERT_KEYS
    | {
        "d_model": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
        "d_inner": "intermediate_size",
        "segment_count": "type_vocab_size",
        "ff_activation": "hidden_act",
        "layer_norm_eps": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "dropatt": "attention_probs_dropout_prob",
        "summary_last_dropout": "classifier_dropout",
        "has_pooler": "has_pooler",
    },
    defaults=_BERT_DEFAULTS | {"n_layer": 12, "segment_count": 2},
    required={
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    },
    needless=(
        *("embeddings.position_ids", "pooler.dense.weight", "pooler.dense.bias"),
        *("cls.seq_relationship.weight", "cls.seq_relationship.bias"),
        "cls.predictions.decoder.bias",
    ),
    layer="encoder.layer.{}.",
    parts="attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm",
)
DISTILBERT = Family(
    title="DistilBERT",
    prefix="distilbert.",
    embedding=BERT.embedding,
    tied="vocab_projector.weight",
    heads=_bert_heads(
        "DistilBert", ("vocab_projector", "vocab_transform", "vocab_layer_norm"), "pre_classifier"
    ),
    keys=_BERT_KEYS
    | {
        "d_model": "dim",
        "n_layer": "n_layers",
        "n_head": "n_heads",
        "d_inner": "hidden_dim",
        "ff_activation": "activation",
        "dropout": "dropout",
        "dropatt": "attention_dropout",
        "summary_last_dropout": "seq_classif_dropout",
    },
    defaults=_BERT_DEFAULTS
    | {"n_layer": 6, "segment_count": 0, "summary_activation": "relu", "summary_last_dropout": 0.2},
    needless=("embeddings.position_ids",),
    layer="transformer.layer.{}.",
    parts="attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
)
_LM_HEAD = "lm_head", "lm_head.dense", "lm_head.layer_norm"
ROBERTA = replace(
    BERT,
    title="RoBERTa",
    prefix="roberta.",
    tied="lm_head.decoder.weight",
    heads=_bert_heads("Roberta", _LM_HEAD, sequence="classifier"),
    defaults={
        **BERT.defaults,
        "vocab_size": 50265,
        "frozen_token": 1,
        "positions_skip_padding": True,
    },
    needless=(*BERT.needless[:3], "lm_head.decoder.bias"),
)
XLM_ROBERTA = replace(
    ROBERTA, title="XLM-RoBERTa", heads=_bert_heads("XLMRoberta", _LM_HEAD, sequence="classifier")
)
ALBERT = replace(
    BERT,
    title="ALBERT",
    prefix="albert.",
    tied="predictions.decoder.weight",
    heads=_bert_heads(
        "Albert", ("predictions", "predictions.dense", "predictions.LayerNorm"), "pooler"
    ),
    keys={
        **BERT.keys,
        "d_embedding": "embedding_size",
        "summary_last_dropout": "classifier_dropout_prob",
    },
    defaults={
        **BERT.defaults,
        **{"vocab_size": 30000, "d_embedding": 128, "d_model": 4096, "n_head": 64},
        **{"d_inner": 16384, "ff_activation": "gelu_new", "dropout": 0, "dropatt": 0},
    },
    required={"position_embedding_type": "absolute", "num_hidden_groups": 1, "inner_group_num": 1},
    needless=(
        *("embeddings.position_ids", "pooler.weight", "pooler.bias", "predictions.decoder.bias"),
        *("sop_classifier.classifier.weight", "sop_classifier.classifier.bias"),
    ),
    layer="encoder.albert_layer_groups.0.albert_layers.0.",  # the same at every depth
    parts="attention.query attention.key attention.value attention.dense "
    "attention.LayerNorm ffn ffn_output full_layer_layer_norm",
)
FAMILIES = {
    "xlnet": XLNET,
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "albert": ALBERT,
}
