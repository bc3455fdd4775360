"""The classifier, the tied language-model head, and what BERT adds to them."""

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.bert import MaskedHead, Pooler
from xlnet_ref.spec.config import Config
from xlnet_ref.spec.heads import Classifier

from .activations import activation
from .builder import Value
from .inference import Graph
from .ops import embedding_table, layer_norm, linear, place_of_largest, places, products, take_rows


def first_real(g: Graph, real_BT: Value) -> Value:
    """As [B, 1]. Ties are avoided, as runtimes break them differently."""
    return place_of_largest(g, g.Div(real_BT, g.Add(places(g, real_BT), 1.0)))


def last_real(g: Graph, real_BT: Value) -> Value:
    return place_of_largest(g, g.Mul(real_BT, g.Add(places(g, real_BT), 1.0)))


def summary_position(g: Graph, config: Config, real_BT: Value) -> Value | None:
    """The one row that the summary reads, as [B, 1]; None if it reads them all."""
    if config.summary_type == "mean":
        return None
    if config.summary_type == "first":
        return first_real(g, real_BT)
    return last_real(g, real_BT)


def summarise(g: Graph, config: Config, h_BTD: Value, real_BT: Value) -> Value:
    """As [B, 1, D]."""
    if position_B1 := summary_position(g, config, real_BT):
        return take_rows(g, h_BTD, position_B1)
    count_B1T = g.Unsqueeze(real_BT, [1])
    return g.MatMul(g.Div(count_B1T, g.ReduceSum(count_B1T, [2])), h_BTD)


def classifier(g: Graph, p: Classifier, config: Config, pooled_B1D: Value) -> Value:
    inner_BD = g.matrix(pooled_B1D, g.config.d_model)
    if p.summary:
        inner_BD = linear(g, p.summary, inner_BD, "summary")
    return linear(g, p.output, activation(g, config.summary_activation, inner_BD), "logits")


def language_head(
    g: Graph, embedding_VD: Array, bias_V: Array, config: ModelConfig, h_BND: Value
) -> Value:
    h_ND = g.narrowed(g.Flatten(h_BND, axis=2))
    if g.options.precision == "int8":
        product_NV = products(g, h_ND, "input")("vocabulary", embedding_VD.T)
    else:
        product_NV = g.widened(g.Gemm(h_ND, embedding_table(g, embedding_VD), transB=1))
    # The reshape comes first: as a graph's last node, it would copy.
    product_BNV = g.Reshape(product_NV, g.shape(g.Shape(h_BND, end=2), config.vocab_size))
    return g.Add(product_BNV, g.weight("vocabulary.bias", bias_V))


def masked_transform(g: Graph, p: MaskedHead, config: Config, h_BND: Value) -> Value:
    active_BND = activation(g, config.ff_activation, linear(g, p.dense, h_BND, "dense"))
    with g.within("transform"):
        return layer_norm(g, p.norm, active_BND, config.layer_norm_eps)


def pooler(g: Graph, p: Pooler, h_BTD: Value, real_BT: Value) -> Value:
    first_B1D = take_rows(g, h_BTD, first_real(g, real_BT))
    return g.Tanh(linear(g, p.dense, g.matrix(first_B1D, g.config.d_model), "pooler"))
