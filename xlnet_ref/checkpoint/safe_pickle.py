"""Reading a pickle as data.

`pickle.Unpickler` with a restricted `find_class` still lets a file set attributes on the allowed
objects, and ask for any amount of memory. This reader follows the few instructions that describe
a dictionary of tensors, and imports nothing.
"""

import io
import pickletools
from collections.abc import Callable, Mapping
from typing import Any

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
    stream: io.BytesIO, allowed: Mapping[str, Any], persistent: Callable[[Any], Any]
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
        if (dotted := ".".join((module, name))) not in allowed:
            raise ForbiddenGlobalError(dotted[:100])
        return allowed[dotted]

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
                list.extend(stack[-1], items)
            case "EMPTY_DICT":
                stack.append({})
            case "SETITEM" | "SETITEMS":
                items = take(2) if opcode.name == "SETITEM" else since_mark()
                dict.update(stack[-1], dictionary(zip(items[::2], items[1::2], strict=True)))
            case "GLOBAL" | "INST":
                stack.append(look_up(*str(argument).split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(look_up(*take(2)))
            case "REDUCE":
                function, arguments = take(2)  # nothing is callable unless it came from `allowed`
                stack.append(function(*arguments[:_MAX_ARGUMENTS]))
            case "BINPERSID":
                stack.append(persistent(stack.pop()))
            case "BUILD":
                stack.pop()  # the `_metadata` attribute of a state dictionary
            case name:
                raise ValueError(f"unexpected pickle instruction {name}")
    return stack.pop()
