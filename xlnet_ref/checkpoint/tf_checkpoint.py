"""The authors' TensorFlow checkpoints without TensorFlow, under transformers' names and layouts.

`NAME.index` is a LevelDB table from variable names to protobuf entries, which point into the
files `NAME.data-00000-of-00001` and so on.
"""

import io
import math
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from ..errors import XLNetError
from ..files.reading import Stored, damaged, number_type, read_bytes, read_numbers
from .families import XLNET

MAX_VARIABLES = 100_000
_MAX_NAME = 1000
_FOOTER = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_TYPES = {1: "float32", 2: "float64", 14: "bfloat16", 19: "float16"}
# The fields that are read, in the order of their numbers in tensor_bundle.proto.
_MESSAGES = {
    "Header": {"shards": "int64", "big_endian": "int64"},
    "Axis": {"size": "int64"},
    "Shape": {"unused": "int64", "axes": "repeated Axis"},
    "Entry": {
        "type_code": "int64",
        "shape": "Shape",
        "shard": "int64",
        "offset": "uint64",
        "size": "uint64",
        "checksum": "fixed32",
        "slices": "repeated bytes",
    },
}


def open_bundle(index: Path) -> dict[str, Stored]:
    """The variables, under their TensorFlow names."""
    content = read_bytes(index)
    try:
        table = _table(content)
        header = _classes()["Header"].FromString(table.pop(""))
        if header.big_endian:
            raise ValueError("it is big-endian")
        entries = {name: _entry(value) for name, value in table.items()}
    except (ValueError, LookupError, OverflowError, DecodeError) as error:
        raise damaged(index, error) from error

    def read(name: str) -> NDArray[Any]:
        entry, shape = entries[name]
        path = index.with_suffix(f".data-{entry.shard:05d}-of-{header.shards:05d}")
        if entry.type_code not in _TYPES:
            raise XLNetError(f"{name} in {index} is not floating-point. Save it as float32.")
        type_name, count = _TYPES[entry.type_code], math.prod(shape)
        if entry.size != count * number_type(type_name).itemsize:
            raise damaged(index, f"the size of {name} does not fit its shape")
        numbers = read_numbers(path, entry.offset, count, type_name)
        if masked_crc32c(numbers.view(np.uint8)) != entry.checksum:
            raise damaged(path, f"wrong checksum for {name}")
        return numbers.reshape(shape)

    return {name: Stored(shape, partial(read, name)) for name, (_, shape) in entries.items()}


def masked_crc32c(data: bytes | NDArray[np.uint8]) -> int:
    """The checksum as it is stored: rotated, plus a constant."""
    import google_crc32c  # here, as running a bundle does not need it

    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _take(stream: io.BytesIO, count: int) -> bytes:
    if len(data := stream.read(count)) != count:
        raise ValueError("it ends too early")
    return data


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = _take(stream, 1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number is too long")


def _table(content: bytes) -> dict[str, bytes]:
    if len(content) < _FOOTER or not content.endswith(_MAGIC):
        raise ValueError("it does not end as a TensorFlow index does")
    footer = io.BytesIO(content[-_FOOTER:])
    _, _, index_offset, index_size = (_varint(footer) for _ in range(4))
    table: dict[str, bytes] = {}
    end = 0
    for _, handle in _block(content, index_offset, index_size):
        stream = io.BytesIO(handle)
        offset, size = _varint(stream), _varint(stream)
        if offset < end:
            raise ValueError("its blocks overlap")
        end = offset + size
        for key, value in _block(content, offset, size):
            table[key.decode()] = value
            if len(table) > MAX_VARIABLES:
                raise ValueError(f"it lists more than {MAX_VARIABLES} variables")
    return table


def _block(content: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """Keys and values, then restart points and their count, a compression flag and a checksum."""
    block = _take(io.BytesIO(content[offset : offset + size + 5]), size + 5)
    if masked_crc32c(block[:-4]) != int.from_bytes(block[-4:], "little"):
        raise ValueError("wrong checksum")
    if block[size] != 0:
        raise ValueError("it is compressed")
    end = size - 4 * (int.from_bytes(block[size - 4 : size], "little") + 1)
    stream, key = io.BytesIO(block), b""
    while stream.tell() < end:
        shared, fresh, value_length = (_varint(stream) for _ in range(3))
        key = key[:shared] + _take(stream, fresh)
        if len(key) > _MAX_NAME:
            raise ValueError("a name is too long")
        yield key, _take(stream, value_length)


@cache
def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="xlnet_ref_tensor_bundle.proto")
    field = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, (name, declared) in enumerate(fields.items(), 1):
            *repeated, kind = declared.split()
            label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            added = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return dict(message_factory.GetMessages([file]))


def _entry(data: bytes) -> tuple[Any, tuple[int, ...]]:
    entry = _classes()["Entry"].FromString(data)
    if entry.slices:
        raise ValueError("it has partitioned variables, which XLNet does not use")
    shape = tuple(axis.size for axis in entry.shape.axes)
    if len(shape) > 8 or any(size >> 48 for size in shape):
        raise ValueError("a variable has an impossible shape")
    return entry, shape


_TRAINING_STATE = re.compile(r"global_step|beta[12]_power|.*/(Adam|Adam_1|adam_m|adam_v)")
_PER_LAYER = re.compile(r"model/transformer/(r_[wrs]_bias|seg_embed)")
_CHOICE_SCOPE = r"^(model/)?logits/dense/"
_RENAMED = (
    (r"^model/transformer/word_embedding/lookup_table$", "word_embedding/weight"),
    (r"^model/transformer/mask_emb/mask_emb$", "mask_emb"),
    (r"^model/transformer/layer_(\d+)/rel_attn/([qkvro])/kernel$", r"layer/\1/rel_attn/\2"),
    (r"^model/transformer/layer_(\d+)/(rel_attn|ff)/LayerNorm/", r"layer/\1/\2/layer_norm/"),
    (r"^model/transformer/layer_(\d+)/", r"layer/\1/"),
    (r"^model/lm_loss/", "lm_loss/"),
    (r"^model/sequnece_summary/", "sequence_summary/"),  # the authors' spelling
    (r"^model/(classification|regression)_[^/]*/logit/", "logits_proj/"),
    (_CHOICE_SCOPE, "logits_proj/"),
    (r"^model/(start_logits|end_logits|answer_class)/", r"\1/"),
    (r"/(kernel|gamma)$", "/weight"),
    (r"/beta$", "/bias"),
)


def translate(variables: dict[str, Stored], layers: int) -> dict[str, Stored]:
    tensors: dict[str, Stored] = {}
    sources: dict[str, str] = {}
    for source, variable in variables.items():
        for name, tensor in _translated(source, variable, layers):
            if sources.setdefault(name, source) != source:
                raise XLNetError(
                    f"The checkpoint has both {sources[name]} and {source}. "
                    "Save it again with one task's head."
                )
            tensors[name] = tensor
    return tensors


def implied_settings(variables: dict[str, Stored]) -> dict[str, Any]:
    """What the authors give as command-line flags, and so is not in xlnet_config.json."""
    settings: dict[str, Any] = {}
    if any(re.match(_CHOICE_SCOPE, name) for name in variables):
        settings["architectures"] = [XLNET.heads["choice"].architecture]
    if any(name.endswith("/logit/kernel") for name in variables):
        settings["summary_use_proj"] = any("/sequnece_summary/" in name for name in variables)
    return settings


def _translated(name: str, variable: Stored, layers: int) -> Iterator[tuple[str, Stored]]:
    if _TRAINING_STATE.fullmatch(name):
        return
    if match := _PER_LAYER.fullmatch(name):
        stacked = len(variable.shape) == (4 if match[1] == "seg_embed" else 3)
        if stacked and variable.shape[0] != layers:
            raise XLNetError(
                f"{name} has {variable.shape[0]} layers, but the config has {layers}. "
                "Use the config that was saved with these weights."
            )
        for depth in range(layers):  # with untie_r false, each layer gets its own copy
            tensor = _row(variable, depth) if stacked else variable
            yield f"layer.{depth}.rel_attn.{match[1]}", tensor
        return
    renamed = name
    for pattern, replacement in _RENAMED:
        renamed = re.sub(pattern, replacement, renamed)
    if name.endswith("/kernel") and renamed.endswith("/weight"):
        yield renamed.replace("/", "."), Stored(variable.shape[::-1], lambda: variable.read().T)
    else:
        yield renamed.replace("/", "."), variable


def _row(variable: Stored, index: int) -> Stored:
    return Stored(variable.shape[1:], lambda: variable.read()[index].copy())
