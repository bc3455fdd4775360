"""The two streams, through all layers.

The content stream has a row for each token, and starts from that token's embedding. The query
stream has a row for each target, and starts from one learned vector, so it knows where its token
stands but not what it is. They share every weight, and only content supplies keys. So they travel
as one array of Q = T + P rows, content first, and their masks are what tells them apart.
One pass over those rows stands for the two loops of `paper.layer`, one over h and one over g.
"""

from dataclasses import dataclass

import numpy as np

from .activations import identity
from .arrays import Array, Backward, Ints, Mask, no_gradient
from .attention import MaskAndPositions
from .config import Config, Run
from .layer import Layer, layer
from .masks import stream_masks
from .memory import Keys, Memory, empty_memory, keys_after, prepend_memory
from .ops import dropout, embed, take_rows
from .relative import offsets, sinusoids


@dataclass(frozen=True)
class Backbone:
    embedding_VD: Array
    query_start_11D: Array
    layers: tuple[Layer, ...]


@dataclass(frozen=True)
class Segment:
    """One window of each text in a batch, and what is asked of it."""

    token_BT: Ints
    real_BT: Mask  # False on padding
    segment_id_BT: Ints  # the part of the input, such as question or answer, that a token is in
    order_BTT: Mask  # what the factorization order lets each position see
    target_BP: Ints  # the positions to predict; P may be 0
    used_BP: Mask  # False on spare slots, as texts may have different numbers of targets
    read_BN: Ints  # the rows, of all Q, whose final states are wanted
    keep: slice  # the keys, of all K, to return as memory
    embedded_BTD: Array | None = None  # if given, stands in for the tokens' embeddings
    position_BT: Ints | None = None  # where the tokens stand, if not in a row after the memory
    memory_BTM: Mask | None = None  # which keys of the memory each position sees, if not all


def key_offsets(config: Config, keys: Keys, length: int) -> Ints:
    """The offsets that a segment of this length can have to these keys."""
    if keys.position_BK is None:
        return offsets(config, length, keys.real_BK.shape[1] - length)
    return offsets(config, int(np.ptp(keys.position_BK)) + 1, 0)


def mask_and_positions(
    config: Config, segment: Segment, keys: Keys, like: Array, run: Run
) -> MaskAndPositions:
    """What `paper.scores` works out for one i, as tables for all rows: i - j, and `is_other`."""
    batch, length = segment.token_BT.shape
    memory_length = keys.real_BK.shape[1] - length
    target_BP, used_BP = segment.target_BP, segment.used_BP
    asked = segment.order_BTT, keys.real_BK, target_BP, used_BP, segment.memory_BTM
    masks = stream_masks(config, *asked)
    # A content row stands where its own key stands, and a query row where its target's does.
    key_BQ = memory_length + np.hstack([np.tile(np.arange(length), (batch, 1)), target_BP])
    row_id_BQ = np.take_along_axis(keys.segment_id_BK, key_BQ, axis=1)
    if keys.position_BK is None:
        position_BQ = key_BQ
    else:
        position_BQ = np.take_along_axis(keys.position_BK, key_BQ, axis=1)
    encoding_GRD = sinusoids(key_offsets(config, keys, length), like.shape[-1], like.dtype)
    run.show(sinusoids=encoding_GRD)
    return MaskAndPositions(
        visible_BQK=np.concatenate(masks, axis=1),
        position_BQ=position_BQ,
        different_segment_BQK=row_id_BQ[:, :, None] != keys.segment_id_BK[:, None, :],
        encoding_GRD=dropout(encoding_GRD, config.dropout, run.rng)[0],
        position_BK=keys.position_BK,
    )


def start_streams(
    p: Backbone, config: Config, segment: Segment, run: Run
) -> tuple[Array, Backward[tuple[Array, Array, Array]]]:
    """h[t] = e(token[t]) and g[p] = w, as `paper.two_streams` begins, and then stacked."""
    looked_up_BTD, embed_backward = embed(p.embedding_VD, segment.token_BT)
    content_BTD = looked_up_BTD if segment.embedded_BTD is None else segment.embedded_BTD
    query_BPD = np.tile(p.query_start_11D, (*segment.target_BP.shape, 1))
    stacked_BQD = np.concatenate([content_BTD, query_BPD], axis=1)
    y_BQD, dropout_backward = dropout(stacked_BQD, config.dropout, run.rng)
    run.show(embedding=y_BQD)

    def backward(dy_BQD: Array) -> tuple[Array, Array, Array]:
        run.show(d_embedding=dy_BQD)
        dcontent_BTD, dquery_BPD = np.split(dropout_backward(dy_BQD), [content_BTD.shape[1]], 1)
        dlooked_up_BTD = dcontent_BTD * (segment.embedded_BTD is None)
        dquery_start_11D = dquery_BPD.sum(axis=(0, 1), keepdims=True)
        return embed_backward(dlooked_up_BTD), dquery_start_11D, dcontent_BTD

    return y_BQD, backward


def two_stream_layer(
    p: Layer,
    config: Config,
    x_BQD: Array,
    memory_BMD: Array,
    view: MaskAndPositions,
    read_BN: Ints | None,
    run: Run,
) -> tuple[Array, Array, Backward[tuple[Layer, Array]]]:
    """Rows of both streams attend to memory and content. Returns their states and that context.

    The context is `paper.layer`'s KV before anything is hidden. Given `read_BN`, only those rows
    are computed: the others' gradients would be the zeros in `paper.log_likelihood`.
    """
    length = view.visible_BQK.shape[2] - memory_BMD.shape[1]
    context_BKD, context_backward = prepend_memory(memory_BMD, x_BQD[:, :length])
    rows_BND, rows_backward = identity(x_BQD) if read_BN is None else take_rows(x_BQD, read_BN)
    rows_view = view if read_BN is None else view.of_rows(read_BN)
    y_BND, layer_backward = layer(p, config, rows_BND, context_BKD, rows_view, run)

    def backward(dy_BND: Array) -> tuple[Layer, Array]:
        dp, drows_BND, dcontext_BKD = layer_backward(dy_BND)
        dx_BQD = rows_backward(drows_BND)
        dx_BQD[:, :length] += context_backward(dcontext_BKD)
        return dp, dx_BQD

    return y_BND, context_BKD, backward


def backbone(
    p: Backbone, config: Config, segment: Segment, memory: Memory | None, run: Run
) -> tuple[Array, Memory, Backward[tuple[Backbone, Array]]]:
    """The final states of the rows that are read, and the next memory.

    The backward gives the gradients of the parameters and of the embedded tokens. It needs
    `Run(differentiable=True)`.
    """
    x_BQD, start_backward = start_streams(p, config, segment, run)
    memory = memory or empty_memory(len(p.layers), x_BQD)
    keys = keys_after(memory, segment.real_BT, segment.segment_id_BT, segment.position_BT)
    view = mask_and_positions(config, segment, keys, x_BQD, run)

    next_states, layer_backwards = [], []
    for depth, layer_p in enumerate(p.layers):
        # The last layer feeds no other, so rows that nobody reads can stop before it.
        read_BN = segment.read_BN if depth == len(p.layers) - 1 else None
        layer_run = run.within(f"layer{depth}")
        frozen = no_gradient(layer_p, x_BQD) if depth < run.frozen else None
        x_BQD, context_BKD, layer_backward = two_stream_layer(
            layer_p, config, x_BQD, memory.states_LBMD[depth], view, read_BN, layer_run
        )
        next_states.append(context_BKD[:, segment.keep].copy())
        layer_backwards.append(run.kept(frozen or layer_backward))
        del layer_backward  # it holds all of the layer's intermediate values
    y_BND, dropout_backward = dropout(x_BQD, config.dropout, run.rng)

    def backward(dy_BND: Array) -> tuple[Backbone, Array]:
        dx_BQD = dropout_backward(dy_BND)
        dlayers: list[Layer] = []
        for step_back in reversed(layer_backwards):
            dlayer, dx_BQD = step_back(dx_BQD)
            dlayers.insert(0, dlayer)
        dembedding_VD, dquery_start_11D, dembedded_BTD = start_backward(dx_BQD)
        return Backbone(dembedding_VD, dquery_start_11D, tuple(dlayers)), dembedded_BTD

    return y_BND, keys.as_memory(tuple(next_states), segment.keep), backward
