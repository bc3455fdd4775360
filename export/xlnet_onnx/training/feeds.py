"""A batch as a graph's inputs, and the tables that stay on the device for all batches."""

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array, Ints
from xlnet_ref.spec.backbone import Segment, key_offsets, mask_and_positions
from xlnet_ref.spec.bert import positions
from xlnet_ref.spec.config import Run
from xlnet_ref.spec.heads import summary_weights
from xlnet_ref.spec.memory import Keys, Memory
from xlnet_ref.spec.model import real_rows
from xlnet_ref.spec.relative import sinusoids
from xlnet_ref.training.trainer import Batch

from ..graph.training.forward import Feeds
from ..running.devices import Device
from ..running.program import DeviceArray


class Sinusoids:
    """A table that stays on the device. Its rows are the offsets 0, -1, 1, -2, 2, ..."""

    def __init__(self, config: ModelConfig, device: Device) -> None:
        self._width, self._device = config.d_model, device
        self._feeds: Feeds = {}

    def covering(self, rows: int) -> Feeds:
        if not self._feeds or self._feeds["sinusoids"].shape[0] < rows:
            row = np.arange(2 * rows)
            table = sinusoids((row + 1) // 2 * (-1) ** row, self._width, np.dtype(np.float32))
            self._feeds = {"sinusoids": DeviceArray.of(self._device, table)}
        return self._feeds


def segment_feeds(config: ModelConfig, segment: Segment, memory: Memory, keys: Keys) -> Feeds:
    rows = segment.token_BT.shape[1] + segment.target_BP.shape[1]
    feeds: Feeds = {
        "token": segment.token_BT.astype(np.int32),
        "read": _flat(segment.read_BN, rows),
    }
    if not config.has_memory:
        if config.frozen_token is not None:
            feeds["learns"] = segment.token_BT.reshape(-1, 1) != config.frozen_token
        return feeds | _absolute(config, segment)
    return feeds | _relative(config, segment, keys) | _memory(memory, keys, segment.keep)


def _flat(row_BN: Ints, rows: int) -> Ints:
    """Where each text's chosen rows are, once [B, rows] is flattened."""
    return row_BN.astype(np.int32) + rows * np.arange(len(row_BN), dtype=np.int32)[:, None]


def _absolute(config: ModelConfig, segment: Segment) -> Feeds:
    hidden_B1K = ~segment.real_BT[:, None]
    return {
        "position": positions(config, segment).astype(np.int32),
        "segment_id": segment.segment_id_BT.astype(np.int32),
        "every/hidden": hidden_B1K,
        "read/hidden": hidden_B1K,
    }


def _relative(config: ModelConfig, segment: Segment, keys: Keys) -> Feeds:
    every = mask_and_positions(config, segment, keys, np.empty(2), Run())  # its sinusoids go unused
    length, key_count = segment.token_BT.shape[1], keys.real_BK.shape[1]
    # Only a decoder gives positions, in a held-out check.
    position_BK = np.arange(key_count)[None] if keys.position_BK is None else keys.position_BK
    offset_GR, farthest = key_offsets(config, keys, length), np.ptp(position_BK)
    feeds: Feeds = {
        "offset": (2 * np.abs(offset_GR) - (offset_GR < 0)).astype(np.int32),  # in `Sinusoids`
        "key": position_BK[:, None].astype(np.int32),
        "column": np.arange(offset_GR.shape[1], dtype=np.int32),
    }
    for rows, view in (("every", every), ("read", every.of_rows(segment.read_BN))):
        feeds[f"{rows}/hidden"] = ~view.visible_BQK
        feeds[f"{rows}/different"] = view.different_segment_BQK
        feeds[f"{rows}/first_column"] = (farthest - view.position_BQ[..., None]).astype(np.int32)
        if segment.target_BP.size:  # a content row always sees itself
            feeds[f"{rows}/sees_anything"] = view.visible_BQK.any(axis=2).reshape(-1, 1)
            feeds["query_start"] = np.zeros(segment.target_BP.shape, np.int32)
    return feeds


def _memory(memory: Memory, keys: Keys, keep: slice) -> Feeds:
    """An empty memory is fed too, so that a text's first window needs no graph of its own."""
    start, stop, _ = keep.indices(keys.real_BK.shape[1])
    if start >= stop and not memory.real_BM.size:
        return {}
    states: Feeds = {f"memory{n}": x for n, x in enumerate(memory.states_LBMD)}
    return states | {"keep_start": np.array([start], "i8"), "keep_stop": np.array([stop], "i8")}


def label_feeds(config: ModelConfig, batch: Batch) -> Feeds:
    feeds: Feeds = {}
    label, passage = batch.label, batch.passage
    if config.kind.reads == "summary":
        weight_BN = summary_weights(config.summary_type, real_rows(batch.segment))
        feeds["summary"] = weight_BN.astype(np.float32)
    if batch.is_next_B is not None:
        feeds["is_next"] = batch.is_next_B.astype(np.int32)
    if batch.impossible_B is not None:
        feeds["impossible"] = batch.impossible_B.astype(np.float32)[:, None]
    if batch.label_is_gradient:
        return feeds | {"dlogits": label.astype(np.float32)}
    if passage is None:
        are_numbers = config.kind.classifies and label.ndim == 2
        if criterion := batch.criterion:
            options = len(batch.segment.token_BT) // len(label)
            weight_C = criterion.weights(options if options > 1 else config.logit_count)
            feeds["class_weight"] = weight_C.astype(np.float32)
            feeds["smoothing"] = np.array(criterion.smoothing, np.float32)
            label = criterion.smoothed(label) if are_numbers else label
        return feeds | {"label": label.astype(np.float32 if are_numbers else np.int32)}
    length = passage.allowed_BT.shape[1]
    start_B, end_B = label.astype(np.int32).T
    followed_B = start_B if passage.start_B is None else passage.start_B
    return feeds | {
        "barred": ~passage.allowed_BT,
        "start": start_B,
        "end": end_B,
        "start_row": _flat(followed_B[:, None], length).repeat(length, axis=1),
        "cls_row": _flat(passage.cls_B[:, None], length),
    }


STARTS = 2**20


def uniform_noise(size: int) -> Array:
    """A longer draw begins with every shorter one, so a mask does not depend on earlier batches."""
    return np.random.default_rng(0).random(size, np.float32)


def draw_starts(config: ModelConfig, rng: np.random.Generator) -> Ints:
    """One for each mask: four in a layer, and four at most outside the layers."""
    return rng.integers(STARTS, size=4 * config.n_layer + 4)


class Noise:
    """Dropout masks that follow from the step's generator alone, on any device.

    onnxruntime's random operators keep their state in the session, so a resumed run could not
    repeat them. Instead one long mask is drawn once, and each dropout reads it from a random start.
    """

    def __init__(self, config: ModelConfig, device: Device) -> None:
        self._config, self._device = config, device
        self._size = 0
        self._masks: dict[str, DeviceArray] = {}

    def covering(self, batch: int, rows: int, keys: int) -> dict[str, DeviceArray]:
        """A graph's inputs: for each rate, 0 or 1 / (1 - rate), enough for the largest mask."""
        c = self._config
        by_row = batch * (rows + 1) * max(c.d_model, c.embedding_width, c.d_inner, c.n_head * keys)
        size = STARTS + max(by_row, 2 * (rows + keys) * c.d_model)
        if size > self._size:
            self._size, noise = size, uniform_noise(size)
            self._masks = {
                f"noise/{rate}": DeviceArray.of(
                    self._device, (noise >= rate) * np.float32(1 / (1 - rate))
                )
                for rate in {c.dropout, c.dropatt, c.summary_last_dropout} - {0}
            }
        return self._masks
