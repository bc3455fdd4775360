"""A graph under construction. `g.Add(a, b, name="sum")` adds a node and returns its output."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from xlnet_ref.version import __version__

OPSET = 20  # onnx's own default is too new for onnxruntime
OLD_OPSET = 17  # the first with LayerNormalization, for graphs that old runtimes must open
IR_VERSIONS = {OPSET: 10, OLD_OPSET: 8}
MICROSOFT = "com.microsoft"
CONTRIB_OPS = {
    "BiasGelu",
    "FastGelu",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "SkipLayerNormalization",
}

Value = str  # the name of a tensor in the graph
Axes = Sequence[int | str | None]


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Builder:
    """Use only operators that every GPU has: any other makes a round trip through the CPU.

    So there is no Or, Equal, Size, Pad, ReduceMax, LogSoftmax or ConstantOfShape in our graphs,
    and what is joined, sliced or picked is a float. Shapes are int64, which WebGPU leaves to the
    CPU, and indices int32. The tests hold them to that.
    """

    def __init__(self, opset: int = OPSET) -> None:
        self.scope, self.opset = "", opset
        self._nodes: dict[str, onnx.NodeProto] = {}  # by what they compute, so none is repeated
        self._inputs: dict[Value, onnx.ValueInfoProto] = {}
        self._outputs: list[onnx.ValueInfoProto] = []
        self._initializers: dict[Value, onnx.TensorProto] = {}
        self._uses: Counter[str] = Counter()

    @contextmanager
    def within(self, scope: str) -> Iterator[None]:
        outer, self.scope = self.scope, f"{self.scope}/{scope}"
        yield
        self.scope = outer

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **keywords: self.node(op_type, 1, *inputs, **keywords)[0]

    def node(
        self, op_type: str, count: int, *inputs: Any, name: str = "", output: str = "", **rest: Any
    ) -> Sequence[Value]:
        """Its `count` outputs. The first is `output`, or else `name` within the scope."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        key = repr((op_type, names, name, output, rest))
        if key not in self._nodes:
            output = output or f"{self.scope}/{name or op_type}"
            self._uses[output] += 1
            if self._uses[output] > 1:
                output += f"_{self._uses[output]}"
            results = [output, *(f"{output}:{index}" for index in range(1, count))]
            domain = MICROSOFT if op_type in CONTRIB_OPS else ""
            node = helper.make_node(op_type, names, results, output, domain=domain, **rest)
            self._nodes[key] = node
        return list(self._nodes[key].output)

    def _constant(self, value: Any) -> Value:
        """A literal: Python's integers are int64, and its floats float32."""
        array = np.asarray(value, np.float32 if type(value) is float else None)
        name = f"{array.dtype}:{array.tolist()}"
        self._initializers[name] = numpy_helper.from_array(array, name)
        return name

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.Cast(x, to=element_type(dtype))

    def floats(self, x: Value) -> Value:
        return self.cast(x, np.float32)

    def indices(self, x: Value) -> Value:
        return self.cast(x, np.int32)

    def size(self, x: Value, axis: int) -> Value:
        return self.Shape(x, start=axis, end=axis + 1)

    def count(self, x: Value) -> Value:
        """Of its elements, as [1]."""
        return self.Shape(self.Reshape(x, [-1]))

    def shape(self, *sizes: Value | int) -> Value:
        if all(isinstance(size, int) for size in sizes):  # a GPU would be made to join these
            return self._constant(list(sizes))
        return self.Concat(*([size] if isinstance(size, int) else size for size in sizes), axis=0)

    def zeros(self, *sizes: Value | int) -> Value:
        return self.Expand(0.0, self.shape(*sizes))

    def rows(self, x: Value, row_N: Value | None) -> Value:
        return self.Gather(x, row_N) if row_N else x

    def arange(self, stop: Value) -> Value:
        """It counts only upwards from 0, as tract needs."""
        return self.Range(0, self.Squeeze(stop), 1)

    def matrix(self, x: Value, width: int, **name: str) -> Value:
        """With all axes but the last as one. tract cannot `Flatten` free axes."""
        return self.Reshape(x, [-1, width], **name)

    def reduced(self, op_type: str, x: Value, axis: int) -> Value:
        """`ReduceMax` or `ReduceMin`, whose axes became an input in opset 18."""
        reduce: Callable[..., Value] = getattr(self, op_type)
        return reduce(x, axes=[axis]) if self.opset < 18 else reduce(x, [axis])

    def branch(self, build: Callable[..., Value], *inputs: Value) -> onnx.GraphProto:
        """An arm of an `If` or the body of a `Scan`, made of the nodes that `build` adds."""
        outer, self._nodes = self._nodes, {}
        result = build(*inputs)
        *given, returned = (helper.make_empty_tensor_value_info(x) for x in (*inputs, result))
        nodes, self._nodes = list(self._nodes.values()), outer
        return helper.make_graph(nodes, result, given, [returned])

    def either(self, test: Value, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        return self.If(test, then_branch=self.branch(yes), else_branch=self.branch(no))

    def scan(self, build: Callable[..., Value], *stacks: Value) -> Value:
        """stack(build(*entries) for entries in zip(*stacks)), one after another."""
        entries = (f"{self.scope}/entry{number}" for number in range(len(stacks)))
        return self.Scan(*stacks, body=self.branch(build, *entries), num_scan_inputs=len(stacks))

    def input(self, name: str, dtype: DTypeLike, axes: Axes, *, optional: bool = False) -> Value:
        kind = helper.make_tensor_type_proto(element_type(dtype), axes)
        kind = helper.make_optional_type_proto(kind) if optional else kind
        self._inputs[name] = helper.make_value_info(name, kind)
        return name

    def output(self, name: str, value: Value, dtype: DTypeLike, axes: Axes) -> None:
        if value != name:
            self.Identity(value, output=name)
        self._outputs.append(helper.make_tensor_value_info(name, element_type(dtype), axes))

    def finish(self, name: str) -> onnx.ModelProto:
        """The model, without the nodes and weights that no output needs."""
        needed, domains, nodes = {output.name for output in self._outputs}, set[str](), []
        for node in reversed(self._nodes.values()):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                for step in (node, *(x for attribute in node.attribute for x in attribute.g.node)):
                    needed.update(step.input)
                    domains.add(step.domain)
        initializers = [tensor for key, tensor in self._initializers.items() if key in needed]
        inputs = list(self._inputs.values())
        return helper.make_model(
            helper.make_graph(nodes[::-1], name, inputs, self._outputs, initializers),
            opset_imports=[
                helper.make_opsetid(x, 1 if x else self.opset) for x in sorted({"", *domains})
            ],
            ir_version=IR_VERSIONS[self.opset],
            producer_name="xlnet-ref",
            producer_version=__version__,
        )
