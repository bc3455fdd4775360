"""The streams through all layers. As in the spec, query rows are stacked beneath content rows."""

from dataclasses import dataclass

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.attention import Attention
from xlnet_ref.spec.backbone import Backbone

from .attention import LayerRows, make_pairs, mix, score_bias, split_heads
from .builder import Value
from .inference import Graph
from .layer import layers
from .masks import differ, sees_anything, within_reach
from .memory import Kept, prepend_memory
from .ops import embed, flat_rows, places, take_rows
from .relative import offsets, position_keys


@dataclass(frozen=True)
class Recurrence:
    """The inputs of the graph that has targets and memory."""

    order_BTT: Value
    target_BP: Value
    used_BP: Value
    memory_real_BM: Value
    kept: Kept


@dataclass(frozen=True)
class SegmentInputs:
    token_BT: Value
    real_BT: Value  # like every mask, as floats
    segment_id_BT: Value
    read_BN: Value | None = None  # None reads every row
    recurrence: Recurrence | None = None
    embedded_BTD: Value | None = None  # if given, stands in for the tokens' embeddings
    position_BT: Value | None = None  # BERT's; None counts from 0


def attention_inputs(
    g: Graph, config: ModelConfig, segment: SegmentInputs, rows: Value, read_BN: Value | None
) -> LayerRows:
    """For the rows `read_BN`, or for all of them. Positions and segment ids are floats here."""
    batch, length = g.size(segment.real_BT, 0), g.size(segment.real_BT, 1)
    recurrence = segment.recurrence
    token_BQ = places(g, segment.real_BT)  # where each row stands
    real_BK, key_id_BK = segment.real_BT, g.floats(segment.segment_id_BT)
    if recurrence:
        token_BQ = g.Concat(token_BQ, g.floats(recurrence.target_BP), axis=1)
        real_BK = g.Concat(recurrence.memory_real_BM, real_BK, axis=1)
        key_id_BK = g.Concat(g.Mul(recurrence.memory_real_BM, 0.0), key_id_BK, axis=1)
    if read_BN:
        token_BQ = g.GatherElements(token_BQ, read_BN, axis=1)
    key_count = g.size(real_BK, 1)
    memory_length = g.floats(g.Sub(key_count, length))
    position_BQ1 = g.Unsqueeze(g.Add(token_BQ, memory_length), [2])
    offset_BQK = g.Sub(position_BQ1, g.floats(g.arange(key_count)))
    index_BQ = g.indices(token_BQ)

    # The spec's `stream_masks`: a real key, within reach, earlier in the order; or the row itself.
    visible_BQK = g.Unsqueeze(real_BK, [1])
    itself_BQK = g.Sub(1.0, g.Min(g.Abs(offset_BQK), 1.0))
    if config.attn_type == "uni":
        visible_BQK = g.Mul(visible_BQK, within_reach(g, config, offset_BQK, memory_length))
    if recurrence:
        order_BQK, is_content_BQ1 = order_rows(g, segment, recurrence, index_BQ, read_BN)
        visible_BQK = g.Mul(visible_BQK, order_BQK)
        itself_BQK = g.Mul(itself_BQK, is_content_BQ1)
    visible_BQK = g.Max(visible_BQK, itself_BQK, name="visible")

    row_id_BQ = g.GatherElements(g.floats(segment.segment_id_BT), index_BQ, axis=1)
    different_BQK = differ(g, g.Unsqueeze(row_id_BQ, [2]), g.Unsqueeze(key_id_BK, [1]))
    # Column c of the position scores holds offset K - 1 - c.
    column_BQK = g.Sub(g.floats(g.Sub(key_count, 1)), offset_BQK)
    pairs = make_pairs(g, config, visible_BQK, different_BQK, g.indices(column_BQK))
    wanted = offsets(g, config, length, key_count)
    sees_anything_BQ1 = sees_anything(g, visible_BQK)

    def attend(p: Attention, depth: int, *qkv_NO: Value) -> Value:
        shape = heads, head_width = p.terms.content_bias_HE.shape
        q_BQO, k, v = (g.Reshape(x, g.shape(batch, -1, heads * head_width)) for x in qkv_NO)
        r_HER = position_keys(g, config, p.position_DHE, wanted)
        bias_BHQK = score_bias(g, p.terms, q_BQO, r_HER, pairs)
        if not recurrence:
            return mix(g, q_BQO, k, v, bias_BHQK, p.terms.content_bias_HE)
        k = prepend_memory(g, f"key{depth}", split_heads(g, k, shape), shape, recurrence.kept)
        v = prepend_memory(g, f"value{depth}", split_heads(g, v, shape), shape, recurrence.kept)
        mixed_BQO = mix(g, q_BQO, k, v, bias_BHQK, p.terms.content_bias_HE, keys_are_split=True)
        return g.Mul(mixed_BQO, sees_anything_BQ1)

    asking_N = flat_rows(g, read_BN, rows) if read_BN else None
    return LayerRows(
        asking_N, content_rows(g, segment.real_BT, rows) if recurrence else None, attend
    )


def content_rows(g: Graph, like_BT: Value, rows: Value) -> Value:
    return flat_rows(g, g.Expand(g.arange(g.size(like_BT, 1)), g.Shape(like_BT)), rows)


def order_rows(
    g: Graph, segment: SegmentInputs, recurrence: Recurrence, token_BQ: Value, read_BN: Value | None
) -> tuple[Value, Value]:
    """What the order lets each row see, and which rows belong to the content stream."""
    content_BT = g.Expand(1.0, g.Shape(segment.real_BT))
    used_BQ = g.Concat(content_BT, recurrence.used_BP, axis=1)
    is_content_BQ = g.Concat(content_BT, g.Mul(recurrence.used_BP, 0.0), axis=1)
    if read_BN:
        used_BQ = g.GatherElements(used_BQ, read_BN, axis=1)
        is_content_BQ = g.GatherElements(is_content_BQ, read_BN, axis=1)
    memory_shape = g.shape(g.Shape(token_BQ), g.size(recurrence.memory_real_BM, 1))
    memory_BQM = g.Expand(1.0, memory_shape)  # memory precedes any order
    order_BQK = g.Concat(memory_BQM, take_rows(g, recurrence.order_BTT, token_BQ), axis=2)
    return g.Mul(order_BQK, g.Unsqueeze(used_BQ, [2])), g.Unsqueeze(is_content_BQ, [2])


def start_streams(g: Graph, p: Backbone, content_BTD: Value, query_count: Value) -> Value:
    shape_BP1 = g.shape(g.size(content_BTD, 0), query_count, 1)
    query_BPD = g.Expand(g.weight("query_start", p.query_start_11D), shape_BP1)
    return g.Concat(content_BTD, query_BPD, axis=1)


def backbone(g: Graph, p: Backbone, config: ModelConfig, segment: SegmentInputs) -> list[Value]:
    """The input of each layer, then the final states of the rows that are read."""
    x_BQD = segment.embedded_BTD or embed(g, p.embedding_VD, segment.token_BT)
    if segment.recurrence:
        x_BQD = start_streams(g, p, x_BQD, g.size(segment.recurrence.target_BP, 1))
    with g.within("view"):
        view = last_view = attention_inputs(g, config, segment, g.size(x_BQD, 1), None)
        if segment.read_BN:
            last_view = attention_inputs(g, config, segment, g.size(x_BQD, 1), segment.read_BN)
    return layers(
        g, p.layers, config, g.matrix(x_BQD, config.d_model, name="embedding"), view, last_view
    )
