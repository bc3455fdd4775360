"""The streams through all layers. As in the spec, query rows are stacked beneath content rows."""

from dataclasses import dataclass

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.backbone import Backbone

from .attention import View
from .builder import Graph, Value
from .layer import layer
from .masks import hiding_bias, sees_anything, within_reach
from .memory import Kept
from .ops import embed, row_numbers, take_rows
from .relative import offsets


@dataclass(frozen=True)
class Recurrence:
    """The inputs of the graph that has targets and memory."""

    order_BTT: Value
    target_BP: Value
    used_BP: Value
    memory_real_BM: Value
    kept: Kept


@dataclass(frozen=True)
class Segment:
    token_BT: Value
    real_BT: Value
    segment_id_BT: Value
    read_BN: Value | None = None  # None reads every row
    recurrence: Recurrence | None = None


def make_view(g: Graph, config: ModelConfig, segment: Segment, read_BN: Value | None) -> View:
    """For the rows `read_BN`, or for all of them."""
    batch, length = g.size(segment.token_BT, 0), g.size(segment.token_BT, 1)
    recurrence = segment.recurrence
    token_BQ = g.Expand(g.arange(0, length), g.Shape(segment.token_BT))  # where each row stands
    real_BK, key_id_BK = segment.real_BT, segment.segment_id_BT
    if recurrence:
        token_BQ = g.Concat(token_BQ, recurrence.target_BP, axis=1)
        real_BK = g.Concat(recurrence.memory_real_BM, real_BK, axis=1)
        memory_id_BM = g.Expand(0, g.Shape(recurrence.memory_real_BM))
        key_id_BK = g.Concat(memory_id_BM, key_id_BK, axis=1)
    if read_BN:
        token_BQ = g.GatherElements(token_BQ, read_BN, axis=1)
    key_count = g.size(real_BK, 1)
    memory_length = g.Sub(key_count, length)
    position_BQ1 = g.Unsqueeze(g.Add(token_BQ, memory_length), [2])
    offset_BQK = g.Sub(position_BQ1, g.arange(0, key_count))

    # The spec's `stream_masks`: a real key, within reach, earlier in the order; or the row itself.
    visible_BQK = g.Unsqueeze(real_BK, [1])
    itself_BQK = g.Equal(offset_BQK, 0)
    if config.attn_type == "uni":
        visible_BQK = g.And(visible_BQK, within_reach(g, config, offset_BQK, memory_length))
    if recurrence:
        order_BQK, is_content_BQ1 = order_rows(g, segment, recurrence, token_BQ, read_BN)
        visible_BQK = g.And(visible_BQK, order_BQK)
        itself_BQK = g.And(itself_BQK, is_content_BQ1)
    visible_BQK = g.Or(visible_BQK, itself_BQK, name="visible")

    row_id_BQ = g.GatherElements(segment.segment_id_BT, token_BQ, axis=1)
    different_BQK = g.Not(g.Equal(g.Unsqueeze(row_id_BQ, [2]), g.Unsqueeze(key_id_BK, [1])))
    # Column c of the position scores holds offset K - 1 - c.
    column_B1QK = g.Unsqueeze(g.Sub(g.Sub(key_count, 1), offset_BQK), [1])
    return View(
        batch=batch,
        length=length,
        offsets=offsets(g, config, length, key_count),
        hiding_B1QK=g.Unsqueeze(hiding_bias(g, visible_BQK), [1]),
        different_B1QK=g.Unsqueeze(g.cast(different_BQK, g.options.dtype), [1]),
        column_BHQK=g.Expand(g.cast(column_B1QK, np.int32), [1, config.n_head, 1, 1]),
        sees_anything_B1Q1=g.Unsqueeze(sees_anything(g, visible_BQK), [1]) if recurrence else None,
        kept=recurrence.kept if recurrence else None,
    )


def order_rows(
    g: Graph, segment: Segment, recurrence: Recurrence, token_BQ: Value, read_BN: Value | None
) -> tuple[Value, Value]:
    """What the order lets each row see, and which rows belong to the content stream."""
    content_BT = g.Expand(np.True_, g.Shape(segment.token_BT))
    used_BQ = g.Concat(content_BT, recurrence.used_BP, axis=1)
    is_content_BQ = g.Concat(content_BT, g.Expand(np.False_, g.Shape(recurrence.used_BP)), axis=1)
    if read_BN:
        used_BQ = g.GatherElements(used_BQ, read_BN, axis=1)
        is_content_BQ = g.GatherElements(is_content_BQ, read_BN, axis=1)
    memory_shape = g.shape(g.Shape(token_BQ), g.size(recurrence.memory_real_BM, 1))
    memory_BQM = g.Expand(np.True_, memory_shape)  # memory precedes any order
    order_BQK = g.Concat(memory_BQM, take_rows(g, recurrence.order_BTT, token_BQ), axis=2)
    return g.And(order_BQK, g.Unsqueeze(used_BQ, [2])), g.Unsqueeze(is_content_BQ, [2])


def backbone(g: Graph, p: Backbone, config: ModelConfig, segment: Segment) -> Value:
    """The final states of the rows that are read, as [B, N, D]."""
    x_BQD = embed(g, p.embedding_VD, segment.token_BT)
    if segment.recurrence:
        shape_BP1 = g.shape(g.Shape(segment.recurrence.target_BP), 1)
        query_BPD = g.Expand(g.weight("query_start", p.query_start_11D), shape_BP1)
        x_BQD = g.Concat(x_BQD, query_BPD, axis=1)
    with g.within("view"):
        view = make_view(g, config, segment, None)
        rows = g.size(x_BQD, 1)
        content_BT = g.Expand(g.arange(0, view.length), g.Shape(segment.token_BT))
        content_N = g.Reshape(row_numbers(g, content_BT, rows), [-1])

    x_ND = g.Flatten(x_BQD, axis=2, name="embedding")
    for depth, layer_p in enumerate(p.layers):
        with g.within(f"layer{depth}"):
            content_ND = g.Gather(x_ND, content_N, name="content") if segment.recurrence else x_ND
            if segment.read_BN and depth == len(p.layers) - 1:
                # The last layer feeds no other, so rows that nobody reads can stop before it.
                x_ND = g.Gather(x_ND, g.Reshape(row_numbers(g, segment.read_BN, rows), [-1]))
                view = make_view(g, config, segment, segment.read_BN)
            x_ND = layer(g, layer_p, config, x_ND, content_ND, view, depth)
    return g.Reshape(x_ND, g.shape(view.batch, -1, config.d_model))
