"""A TensorFlow checkpoint without TensorFlow.

`NAME.index` is a LevelDB table from variable names to protobuf entries, which point into the files
`NAME.data-00000-of-00001` and so on.
"""

import io
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import XLNetError
from .crc32c import masked_crc32c
from .model_files import damaged, read_bytes
from .stored import Stored, number_type, read_numbers

MAX_VARIABLES = 100_000
_MAX_NAME = 1000
_FOOTER = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_TYPES = {1: "float32", 2: "float64", 14: "bfloat16", 19: "float16"}


@dataclass(frozen=True)
class _Entry:
    type_code: int
    shape: tuple[int, ...]
    shard: int
    offset: int
    size: int
    checksum: int


def open_bundle(index: Path) -> dict[str, Stored]:
    """The variables, under their TensorFlow names."""
    content = read_bytes(index)
    try:
        table = _table(content)
        header = _message(table.pop(""))
        shards = _number(header, 1)
        if _number(header, 2):
            raise ValueError("it is big-endian")
        entries = {name: _entry(value) for name, value in table.items()}
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise damaged(index, error) from error

    def read(name: str) -> NDArray[Any]:
        entry = entries[name]
        path = index.with_suffix(f".data-{entry.shard:05d}-of-{shards:05d}")
        if entry.type_code not in _TYPES:
            raise XLNetError(f"{name} in {index} is not floating-point. Save it as float32.")
        type_name, count = _TYPES[entry.type_code], math.prod(entry.shape)
        if entry.size != count * number_type(type_name).itemsize:
            raise damaged(index, f"the size of {name} does not fit its shape")
        numbers = read_numbers(path, entry.offset, count, type_name)
        if masked_crc32c(numbers.view(np.uint8).data) != entry.checksum:
            raise damaged(path, f"wrong checksum for {name}")
        return numbers.reshape(entry.shape)

    return {name: Stored(entry.shape, partial(read, name)) for name, entry in entries.items()}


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


def _message(data: bytes) -> defaultdict[int, list[Any]]:
    """A protobuf message's values, by field number."""
    stream = io.BytesIO(data)
    fields: defaultdict[int, list[Any]] = defaultdict(list)
    while stream.tell() < len(data):
        field, wire_type = divmod(_varint(stream), 8)
        if wire_type == 0:
            fields[field].append(_varint(stream))
        elif wire_type == 2:
            fields[field].append(_take(stream, _varint(stream)))
        elif wire_type in (1, 5):
            width = 8 if wire_type == 1 else 4
            fields[field].append(int.from_bytes(_take(stream, width), "little"))
        else:
            raise ValueError("an entry is not a protobuf message")
    return fields


def _number(fields: defaultdict[int, list[Any]], field: int) -> int:
    value = fields[field][-1] if fields[field] else 0
    if not isinstance(value, int):
        raise TypeError("an entry has text in place of a number")
    return value


def _entry(data: bytes) -> _Entry:
    fields = _message(data)
    if fields[7]:
        raise ValueError("it has partitioned variables, which XLNet does not use")
    shape = tuple(_number(_message(axis), 1) for axis in _message(b"".join(fields[2]))[2])
    if len(shape) > 8 or any(size >> 48 for size in shape):
        raise ValueError("a variable has an impossible shape")
    return _Entry(_number(fields, 1), shape, *(_number(fields, field) for field in (3, 4, 5, 6)))
