"""Operations on one sequence of int64, in operators that every build of onnxruntime has.

Those for browsers have neither float64 nor strings nor `ai.onnx.ml`, so tables are hashed by hand.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from ..builder import OLD_OPSET, Builder, Value, element_type

END = np.iinfo(np.int32).max
_MOST_MOVES = 200  # for one key of a cuckoo table, before it starts again with more room


class SequenceGraph(Builder):
    def __init__(self) -> None:
        super().__init__(OLD_OPSET)

    def table(self, values: Any, dtype: DTypeLike = np.int32) -> Value:
        array = np.asarray(values, dtype)
        name = f"table:{array.dtype}:{hashlib.sha256(array.data).hexdigest()[:16]}"  # stored once
        self._initializers[name] = numpy_helper.from_array(array, name)
        return name

    def ints(self, x: Value) -> Value:
        return self.cast(x, np.int64)

    def at(self, values: Any, index: Value) -> Value:
        """values[index], from a table of numbers that fit in 32 bits."""
        return self.ints(self.Gather(self.table(values), index))

    def places(self, x_N: Value) -> Value:
        return self.arange(self.Shape(x_N))

    def previous(self, x_N: Value) -> Value:
        """Each entry's left neighbour. The ends are joined."""
        return self.Concat(self.Slice(x_N, [-1], [END]), self.Slice(x_N, [0], [-1]), axis=0)

    def following(self, x_N: Value) -> Value:
        return self.Concat(self.Slice(x_N, [1], [END]), self.Slice(x_N, [0], [1]), axis=0)

    def running_count(self, flag_N: Value) -> Value:
        return self.CumSum(self.ints(flag_N), 0)

    def latest(self, x_N: Value, flag_N: Value) -> Value:
        """x at the last flagged place so far. The first place must be flagged."""
        return self.Gather(self.Compress(x_N, flag_N), self.Sub(self.running_count(flag_N), 1))

    def earliest(self, x_N: Value, flag_N: Value) -> Value:
        """x at the next flagged place, which may be this one. The last place must be flagged."""
        return self.Gather(
            self.Compress(x_N, flag_N), self.CumSum(self.ints(flag_N), 0, exclusive=1)
        )

    def without(self, x_N: Value, flag_N: Value) -> Value:
        return self.Compress(x_N, self.Not(flag_N))

    def find(self, keys: Sequence[int], x: Value) -> Value:
        """Each value's place among the keys, counted from 1, or else 0. None may be negative."""
        slots, stored = _cuckoo(tuple(keys)), self.table([-1, *keys], np.int64)
        found = []
        for table in slots:
            place = self.at(table, self.Mod(x, len(table)))
            found.append(self.Where(self.Equal(self.Gather(stored, place), x), place, 0))
        return self.Add(*found)

    def mapped(self, mapping: Mapping[int, int], x: Value) -> Value:
        """mapping.get(x, 0)"""
        return self.at([0, *mapping.values()], self.find([*mapping], x))

    def replaced(self, mapping: Mapping[int, Sequence[int]], x_N: Value) -> Value:
        """Each key by its values, of which there may be none."""
        row_N, length_R = self.find([*mapping], x_N), np.array([1, *map(len, mapping.values())])
        column_W = np.arange(length_R.max())
        flat = [0, *(value for values in mapping.values() for value in values), *column_W]
        row_N1 = self.Unsqueeze(row_N, [1])
        new_NW = self.at(flat, self.Add(self.at(length_R.cumsum() - length_R, row_N1), column_W))
        new_NW = self.Where(self.Equal(row_N1, 0), self.Unsqueeze(x_N, [1]), new_NW)
        return self.Compress(
            new_NW, self.Reshape(self.Less(column_W, self.at(length_R, row_N1)), [-1])
        )

    def substrings(self, strings: Sequence[str], x_N: Value, step: int) -> Value:
        """[N, L]: which string, from 1, has length l + 1 and starts (step 1) or ends (-1) at n.

        Its hash is a sum over letters of a random number for the letter times one for its place.
        With 58 bits, a text meets a false match about once in 10^12 letters.
        """
        letters, longest = sorted({*"".join(strings)}), max(map(len, strings))
        rng, bits = np.random.default_rng(0), (62 - longest.bit_length()) // 2
        of_letter, of_place = (rng.integers(1, 2**bits, n) for n in (len(letters) + 1, longest))
        number = dict(zip(letters, of_letter[1:].tolist(), strict=True))
        factors = of_place.tolist()
        hashes = [
            sum(number[x] * k for x, k in zip(s[::step], factors, strict=False)) for s in strings
        ]
        letter_N = self.at(of_letter, self.find([*map(ord, letters)], x_N))
        padded = self.Concat(letter_N, np.full(longest, of_letter[0]), axis=0)  # -1 wraps to these
        index_NL = self.Add(self.Unsqueeze(self.places(x_N), [1]), step * np.arange(longest))
        return self.find(hashes, self.CumSum(self.Mul(self.Gather(padded, index_NL), of_place), 1))

    def body(
        self, build: Callable[..., Sequence[Value]], inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> onnx.GraphProto:
        """Of a `Scan` or a `Loop`. Each of its inputs and outputs is given as a type and axes."""
        names = [f"{self.scope}/given{number}" for number in range(len(inputs))]
        outer, self._nodes = self._nodes, {}
        results = build(*names)
        nodes, self._nodes = list(self._nodes.values()), outer
        given, returned = (
            [helper.make_tensor_value_info(x, element_type(t), axes) for x, (t, axes) in pairs]
            for pairs in (zip(names, inputs, strict=True), zip(results, outputs, strict=True))
        )
        return helper.make_graph(nodes, self.scope, given, returned)

    def on_path(self, start_1: Value, jump_N: Value) -> Value:
        """Whether start, jump[start], jump[jump[start]], ... reach each place.

        The path must end at a place that jumps to itself. Each round doubles what is known of it.
        """

        def double(_: Value, __: Value, path_P: Value, jump_N: Value) -> list[Value]:
            longer_P = self.Concat(path_P, self.Gather(jump_N, path_P), axis=0)
            is_done = self.Equal(self.Gather(longer_P, -1), self.Gather(longer_P, -2))
            return [self.Not(is_done), longer_P, self.Gather(jump_N, jump_N)]

        state = [(np.bool_, []), (np.int64, [None]), (np.int64, [None])]
        with self.within("path"):
            body = self.body(double, [(np.int64, []), *state], state)
            path_P, _ = self.node("Loop", 2, 64, np.True_, start_1, jump_N, body=body)
        marks = self.ScatterElements(
            self.Mul(jump_N, 0), path_P, self.Expand(1, self.Shape(path_P))
        )
        return self.Equal(marks, 1)


@lru_cache(16)
def _cuckoo(keys: tuple[int, ...]) -> list[NDArray[np.int32]]:
    """Two tables of places among the keys, from 1. A key is in one of them, at key % its size."""
    for attempt in count():
        size = int(len(keys) * (1.25 + 0.05 * attempt)) + 2 + attempt
        tables = [[0] * size, [0] * (size + 1)]
        for place in range(1, len(keys) + 1):
            for move in range(_MOST_MOVES):  # it takes a slot, whose holder tries the other table
                table = tables[move % 2]
                slot = keys[place - 1] % len(table)
                table[slot], place = place, table[slot]
                if not place:
                    break
            if place:
                break
        else:
            return [np.array(table, np.int32) for table in tables]
    raise AssertionError
