"""A graph that remembers how to differentiate itself.

`g.Add(a, b)` adds a node. The functions of `ops.py` also `record` the way back from their result
to their inputs, and `gradients` walks those records in reverse, adding the backward's nodes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from ..graph.builder import IR_VERSION, OPSET, Value, element_type

Rule = Callable[[Value], Value]  # from the gradient of a result to that of one input


class Tape:
    def __init__(self) -> None:
        self._scope = ""
        self._nodes: dict[str, onnx.NodeProto] = {}  # by what they compute, so none is repeated
        self._inputs: dict[Value, onnx.ValueInfoProto] = {}
        self._constants: dict[Value, NDArray[Any]] = {}
        self._records: dict[Value, tuple[str, Sequence[tuple[Value, Rule]]]] = {}

    @contextmanager
    def within(self, scope: str) -> Iterator[None]:
        outer, self._scope = self._scope, f"{self._scope}{scope}/"
        yield
        self._scope = outer

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.node(op_type, 1, *inputs, **attributes)[0]

    def node(self, op_type: str, outputs: int, *inputs: Any, **attributes: Any) -> Sequence[Value]:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        key = repr((op_type, outputs, names, attributes))
        if key not in self._nodes:
            name = f"{self._scope}{op_type}_{len(self._nodes)}"
            results = [f"{name}:{index}" for index in range(outputs)]
            self._nodes[key] = helper.make_node(op_type, names, results, name, **attributes)
        return list(self._nodes[key].output)

    def _constant(self, value: Any) -> Value:
        """A literal: Python's integers are int64, and its floats float32."""
        array = np.asarray(value, np.float32 if type(value) is float else None)
        name = f"{array.dtype}:{array.tolist()}"
        self._constants[name] = array
        return name

    def input(self, name: str, dtype: DTypeLike, axes: Sequence[int | None]) -> Value:
        self._inputs[name] = helper.make_tensor_value_info(name, element_type(dtype), axes)
        return name

    def floats(self, x: Value) -> Value:
        return self.Cast(x, to=onnx.TensorProto.FLOAT)

    def size(self, x: Value, axis: int) -> Value:
        return self.Shape(x, start=axis, end=axis + 1)

    def shape(self, *sizes: Value | int) -> Value:
        return self.Concat(*([size] if isinstance(size, int) else size for size in sizes), axis=0)

    def record(self, y: Value, *rules: tuple[Value, Rule]) -> Value:
        self._records.setdefault(y, (self._scope, rules))
        return y

    def gradients(self, loss: Value, dloss: Value) -> dict[Value, Value]:
        """A value that is used twice gets the sum of both gradients."""
        found = {loss: dloss}
        for y, (scope, rules) in reversed(self._records.items()):
            with self.within(f"backward/{scope}".rstrip("/")):
                for x, rule in rules if y in found else ():
                    dx = rule(found[y])
                    found[x] = self.Add(found[x], dx) if x in found else dx
        return found

    def finish(self, outputs: Mapping[Value, Sequence[int | None]]) -> onnx.ModelProto:
        """The model that gives these float32 values, without the nodes that none of them needs."""
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes.values()):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(node.input)
        graph = helper.make_graph(
            nodes[::-1],
            "training",
            [info for name, info in self._inputs.items() if name in needed],
            [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, outputs[y]) for y in outputs],
            [
                numpy_helper.from_array(x, name)
                for name, x in self._constants.items()
                if name in needed
            ],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
