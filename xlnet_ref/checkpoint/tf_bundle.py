"""A TensorFlow checkpoint without TensorFlow.

`NAME.index` is a LevelDB table from variable names to protobuf entries, which point into the files
`NAME.data-00000-of-00001` and so on.
"""

import io
import math
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from ..errors import XLNetError
from .model_files import damaged, read_bytes
from .stored import Stored, number_type, read_numbers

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
    file, field = (
        descriptor_pb2.FileDescriptorProto(name="xlnet_ref_tensor_bundle.proto"),
        descriptor_pb2.FieldDescriptorProto,
    )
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
