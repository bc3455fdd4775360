"""pytorch_model.bin without torch: the zip form, and the plain form from before torch 1.6.

Its pickle is read as data. `pickle.Unpickler` with a restricted `find_class` still lets a file set
attributes on the allowed objects, and ask for any amount of memory. This reader follows the few
instructions that describe a dictionary of tensors, and imports nothing.
"""

import io
import math
import pickletools
import struct
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..errors import XLNetError
from ..files.reading import Stored, number_type, opened, read_numbers

# fmt: off
_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "BINFLOAT", "NONE",
    "BINSTRING", "SHORT_BINSTRING", "BINUNICODE", "SHORT_BINUNICODE",
}
# fmt: on
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_MAX_ARGUMENTS = 8
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)


class ForbiddenGlobalError(Exception):
    """The pickle names a class or function that is not on the list."""


class Unread(dict[Any, Any]):
    """In place of an object that Lightning saved beside the weights. Nothing is imported or run."""

    def __call__(self, *_: Any) -> "Unread":
        return Unread()


def is_name(value: Any) -> bool:
    return type(value) is str and len(value) <= 1000


def dictionary(pairs: Any = ()) -> dict[str, Any]:
    """A key is text, or a small number as in an optimizer's state.

    Hashing a deeply nested tuple would crash the interpreter.
    """
    result = {}
    for key, value in pairs:
        if not (is_name(key) or (type(key) is int and 0 <= key < 1 << 48)):
            raise TypeError("a dictionary key is not a tensor's name")
        result[key] = value
    return result


def read_pickle(
    stream: io.BytesIO,
    allowed: Mapping[str, Any],
    persistent: Callable[[Any], Any],
    passes_over: bool = False,
) -> Any:
    """The stream's next object. Raises `ForbiddenGlobalError` or one of `MALFORMED`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    def since_mark() -> list[Any]:
        return take(len(stack) - marks.pop())

    def look_up(module: Any, name: Any) -> Any:
        if (dotted := ".".join((module, name))) not in allowed and not passes_over:
            raise ForbiddenGlobalError(dotted[:100])
        return allowed.get(dotted, Unread())

    for opcode, argument, _ in pickletools.genops(stream):
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case name if name in _LITERALS:
                stack.append(argument)
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode.name == "NEWTRUE")
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case name if name in _TUPLE_LENGTHS:
                stack.append(tuple(take(_TUPLE_LENGTHS[name])))
            case "TUPLE":
                stack.append(tuple(since_mark()))
            case "EMPTY_LIST":
                stack.append([])
            case "APPEND" | "APPENDS":
                items = take(1) if opcode.name == "APPEND" else since_mark()
                list.extend([] if type(stack[-1]) is Unread else stack[-1], items)
            case "EMPTY_DICT":
                stack.append({})
            case "SETITEM" | "SETITEMS":
                items = take(2) if opcode.name == "SETITEM" else since_mark()
                pairs = zip(items[::2], items[1::2], strict=True)
                dict.update(
                    stack[-1], dictionary(x for x in pairs if is_name(x[0]) or not passes_over)
                )
            case "GLOBAL" | "INST":
                stack.append(look_up(*str(argument).split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(look_up(*take(2)))
            case "REDUCE":
                function, arguments = take(2)  # nothing is callable unless it came from `allowed`
                stack.append(function(*arguments[:_MAX_ARGUMENTS]))
            case "NEWOBJ" if passes_over:
                stack[-2:] = [Unread()]
            case "BINPERSID":
                stack.append(persistent(stack.pop()))
            case "BUILD":
                stack.pop()  # the `_metadata` attribute of a state dictionary
            case name:
                raise ValueError(f"unexpected pickle instruction {name}")
    return stack.pop()


MAX_PICKLE = 2 << 20  # the list of tensors, not their numbers: about 150 bytes each
MAX_SHARING = 32  # tensors may share storage, but not so that a tiny file fills the memory
_MAGIC = 0x1950A86A20F9469CFC6C
_LIGHTNING = b"pytorch-lightning_version"  # a key of its checkpoints
_STATE_KEYS = ("state_dict", "model_state_dict", "model")  # where training loops put the weights
_STORAGE_TYPES = {
    "torch.DoubleStorage": "float64",
    "torch.FloatStorage": "float32",
    "torch.HalfStorage": "float16",
    "torch.BFloat16Storage": "bfloat16",
    "torch.LongStorage": "int64",
    "torch.IntStorage": "int32",
    "torch.ShortStorage": "int16",
    "torch.CharStorage": "int8",
    "torch.ByteStorage": "uint8",
    "torch.BoolStorage": "bool",
}


@dataclass(frozen=True)
class _Storage:
    key: str
    type_name: str
    count: int

    @property
    def itemsize(self) -> int:
        return number_type(self.type_name).itemsize


@dataclass(frozen=True)
class _View:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def extent(self) -> int:
        """How many stored numbers lie between the first and the last that the tensor uses."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((size - 1) * stride for size, stride in steps)


def open_torch(path: Path) -> dict[str, Stored]:
    with opened(path) as file:
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        try:
            views, starts = _zip_form(file) if is_zip else _plain_form(file)
            size = path.stat().st_size
            if sum(math.prod(view.shape) for view in views.values()) > MAX_SHARING * size:
                raise ValueError("its tensors are far larger than the file")
            return {
                name: Stored(view.shape, partial(_read, path, starts[view.storage.key], view))
                for name, view in views.items()
            }
        except ForbiddenGlobalError as error:
            raise XLNetError(
                f"Refusing {path}: its pickle names {error.args[0]!r}, which could run code. "
                "If you trust it, load it with transformers and save it as safetensors."
            ) from None
        except (*MALFORMED, zipfile.BadZipFile, struct.error, EOFError, RuntimeError) as error:
            raise XLNetError(
                f"{path} is damaged, or is not a model's `state_dict()` ({str(error)[:200]}). "
                "Copy or download it again, or save it with `save_pretrained`."
            ) from error


def _read(path: Path, start: int, view: _View) -> NDArray[Any]:
    itemsize = view.storage.itemsize
    numbers = read_numbers(
        path, start + view.offset * itemsize, view.extent, view.storage.type_name
    )
    strides = [stride * itemsize for stride in view.strides]
    return np.ndarray(view.shape, numbers.dtype, numbers.view(np.uint8).data, strides=strides)


def _are_sizes(*values: Any) -> bool:
    return all(type(value) is int and 0 <= value < 1 << 48 for value in values)


def _view(storage: Any, offset: Any, shape: Any, strides: Any, *_: Any) -> _View:
    if len(shape) > 8 or len(strides) > 8 or not _are_sizes(offset, *shape, *strides):
        raise ValueError("a tensor has an impossible shape")
    view = _View(storage, offset, tuple(shape), tuple(strides))
    if not isinstance(storage, _Storage) or offset + view.extent > storage.count:
        raise ValueError("a tensor reaches outside its storage")
    return view


def _ordered_dict(pairs: Any = ()) -> dict[str, Any]:
    """Python 2 passed the items as a list. Emptying it means that it is copied only once."""
    result = dictionary(pairs)
    if pairs != ():
        list.clear(pairs)
    return result


_ALLOWED = {
    "collections.OrderedDict": _ordered_dict,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    **_STORAGE_TYPES,
}


def _state(stream: io.BytesIO) -> tuple[dict[str, _View], dict[str, _Storage]]:
    storages: dict[str, _Storage] = {}

    def storage(reference: Any) -> _Storage:
        _, type_name, key, _, count, *view_of_another = reference[:6]
        if type_name not in _STORAGE_TYPES.values() or any(view_of_another):
            raise ValueError("unknown kind of storage")
        found = _Storage(key, type_name, count)
        if not is_name(key) or not _are_sizes(count) or storages.setdefault(key, found) != found:
            raise ValueError("a storage is described wrongly")
        return found

    return _weights(
        read_pickle(stream, _ALLOWED, storage, _LIGHTNING in stream.getvalue())
    ), storages


def _weights(saved: Any) -> dict[str, _View]:
    """The tensors by name, which may lie under a key, beside an epoch and an optimizer's state."""

    def is_weights(value: Any) -> bool:
        return isinstance(value, dict) and all(
            is_name(name) and isinstance(view, _View) for name, view in value.items()
        )

    if is_weights(saved):
        return dict(saved)
    inner = saved if isinstance(saved, dict) else {}
    found = [key for key, value in inner.items() if value and is_weights(value)]
    found = [key for key in found if key in _STATE_KEYS] or found
    if len(found) > 1:
        raise ValueError(f"it holds several sets of weights, under {found}")
    if not found:
        raise ValueError("it holds something other than tensors")
    return dict(inner[found[0]])


def _plain_form(file: BinaryIO) -> tuple[dict[str, _View], dict[str, int]]:
    """Five pickles, then each storage after its length. Returns where each storage starts."""
    head = io.BytesIO(file.read(MAX_PICKLE))
    plain_data = partial(read_pickle, head, {}, lambda _: None)
    if plain_data() != _MAGIC:
        raise ValueError("it was not written by torch.save")
    _version, system = plain_data(), plain_data()
    if not system["little_endian"]:
        raise ValueError("it is big-endian")
    views, storages = _state(head)
    keys, position, starts = plain_data(), head.tell(), {}
    for key in keys:
        storage = storages[str.__str__(key)]  # a TypeError unless it is text
        file.seek(position)
        if int.from_bytes(file.read(8), "little") != storage.count:
            raise ValueError("a storage is cut short or has the wrong length")
        starts[key] = position + 8
        position += 8 + storage.count * storage.itemsize
    return views, starts


def _zip_form(file: BinaryIO) -> tuple[dict[str, _View], dict[str, int]]:
    """data.pkl, and a member for each storage. Returns where each storage starts."""
    with zipfile.ZipFile(file) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if any(info.compress_type != zipfile.ZIP_STORED for info in members.values()):
            raise ValueError("it is compressed, which torch.save never does")
        if sum(info.file_size for info in members.values()) > file.seek(0, io.SEEK_END):
            raise ValueError("its members are larger than the archive")
        if members["data.pkl"].file_size > MAX_PICKLE:
            raise ValueError("its list of tensors is too long")
        # torch can be told to skip the checksums, and then writes 0 for each.
        if any(info.CRC for info in members.values()) and (failed := archive.testzip()):
            raise ValueError(f"wrong checksum for {failed}")

    def seek(name: str) -> int:
        file.seek(members[name].header_offset)
        name_length, extra_length = struct.unpack("<26xHH", file.read(30))
        return file.seek(name_length + extra_length, io.SEEK_CUR)

    def read(name: str) -> bytes:
        seek(name)
        return file.read(members[name].file_size)

    if "byteorder" in members and read("byteorder") != b"little":
        raise ValueError("it is big-endian")
    views, storages = _state(io.BytesIO(read("data.pkl")))
    for key, storage in storages.items():
        if members[f"data/{key}"].file_size != storage.count * storage.itemsize:
            raise ValueError("a storage has the wrong length")
    return views, {key: seek(f"data/{key}") for key in storages}
