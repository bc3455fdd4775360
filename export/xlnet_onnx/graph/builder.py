"""A graph under construction. `g.Add(a, b, name="sum")` adds a node and returns its output."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from xlnet_ref.spec.arrays import Array, Ints
from xlnet_ref.version import __version__

from .weights import WeightsFile

OPSET, IR_VERSION = 20, 10  # onnx's own defaults are too new for onnxruntime
MICROSOFT = "com.microsoft"
CONTRIB_OPS = {
    "BiasGelu",
    "FastGelu",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "SkipLayerNormalization",
}

Value = str  # the name of a tensor in the graph
Axes = Sequence[int | str]


@dataclass(frozen=True)
class Calibration:
    """What int8 knows about the input of one product."""

    outliers: Ints  # the channels that are too large to share a scale
    mean_I: Array  # in standard deviations of a usual channel
    zero: int  # the byte that stands for 0: low where inputs are mostly positive, as after GELU


@dataclass(frozen=True)
class Options:
    precision: str
    target: str
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    optional_segments: bool = False  # whether model.onnx can do without token_type_ids

    @property
    def fused(self) -> bool:
        """Whether onnxruntime's own operators may be used."""
        return self.target != "portable"

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of products and attention. The residual stream and its norms are always float32."""
        return np.dtype(np.float16 if self.precision == "fp16" else np.float32)


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    def __init__(self, options: Options, weights: WeightsFile) -> None:
        self.options = options
        self.scope = ""
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._initializers: dict[str, onnx.TensorProto] = {}
        self._uses: Counter[str] = Counter()

    @contextmanager
    def within(self, scope: str) -> Iterator[None]:
        outer, self.scope = self.scope, f"{self.scope}/{scope}"
        yield
        self.scope = outer

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)

        def add_node(
            *inputs: Any, name: str = op_type, output: str = "", **attributes: Any
        ) -> Value:
            output = output or f"{self.scope}/{name}"
            self._uses[output] += 1
            if self._uses[output] > 1:
                output += f"_{self._uses[output]}"
            names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
            domain = MICROSOFT if op_type in CONTRIB_OPS else ""
            node = helper.make_node(op_type, names, [output], output, domain=domain, **attributes)
            self._nodes.append(node)
            return output

        return add_node

    def _constant(self, value: Any) -> Value:
        """A literal: Python's integers are int64, and its floats float32."""
        array = np.asarray(value, np.float32 if type(value) is float else None)
        name = f"{array.dtype}:{array.tolist()}"
        self._initializers[name] = numpy_helper.from_array(array, name)
        return name

    def weight(self, name: str, array: NDArray[Any] | Callable[[], NDArray[Any]]) -> Value:
        """A tensor in the weights file, which all graphs share. A function is called only once."""
        name = name if name.startswith("/") else f"{self.scope}/{name}"
        self._initializers[name] = self._weights.store(name, array)
        return name

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.Cast(x, to=element_type(dtype))

    def narrowed(self, x: Value) -> Value:
        """From float32 to the type of products."""
        return self.cast(x, np.float16) if self.options.precision == "fp16" else x

    def widened(self, x: Value) -> Value:
        """From the type of products to float32."""
        return self.cast(x, np.float32) if self.options.precision == "fp16" else x

    def size(self, x: Value, axis: int) -> Value:
        return self.Shape(x, start=axis, end=axis + 1)

    def shape(self, *sizes: Value | int) -> Value:
        return self.Concat(*([size] if isinstance(size, int) else size for size in sizes), axis=0)

    def rows(self, x: Value, row_N: Value | None) -> Value:
        return self.Gather(x, row_N) if row_N else x

    def arange(self, start: Value | int, stop: Value, step: int = 1) -> Value:
        first = self.Squeeze(start) if isinstance(start, str) else start
        return self.Range(first, self.Squeeze(stop), step)

    def branch(self, build: Callable[..., Value], *inputs: Value) -> onnx.GraphProto:
        """An arm of an `If` or the body of a `Scan`, made of the nodes that `build` adds."""
        outer, self._nodes = self._nodes, []
        result = build(*inputs)
        *given, returned = (helper.make_empty_tensor_value_info(x) for x in (*inputs, result))
        arm, self._nodes = helper.make_graph(self._nodes, result, given, [returned]), outer
        return arm

    def either(self, test: Value, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        return self.If(test, then_branch=self.branch(yes), else_branch=self.branch(no))

    def scan(self, build: Callable[..., Value], *stacks: Value) -> Value:
        """stack(build(*entries) for entries in zip(*stacks)), one after another."""
        entries = (f"{self.scope}/entry{number}" for number in range(len(stacks)))
        return self.Scan(*stacks, body=self.branch(build, *entries), num_scan_inputs=len(stacks))

    def input(self, name: str, dtype: DTypeLike, axes: Axes, *, optional: bool = False) -> Value:
        kind = helper.make_tensor_type_proto(element_type(dtype), axes)
        kind = helper.make_optional_type_proto(kind) if optional else kind
        self._inputs.append(helper.make_value_info(name, kind))
        return name

    def output(self, name: str, value: Value, dtype: DTypeLike, axes: Axes) -> None:
        if value != name:
            self.Identity(value, output=name)
        self._outputs.append(helper.make_tensor_value_info(name, element_type(dtype), axes))

    def finish(self, name: str) -> onnx.ModelProto:
        """The model, without the nodes and weights that no output needs."""
        needed = {output.name for output in self._outputs}
        nodes = []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                nodes.append(node)
                inner = [step for attribute in node.attribute for step in attribute.g.node]
                needed.update(x for step in (node, *inner) for x in step.input)
        initializers = [tensor for key, tensor in self._initializers.items() if key in needed]
        graph = helper.make_graph(nodes[::-1], name, self._inputs, self._outputs, initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        if self.options.fused:
            opsets.append(helper.make_opsetid(MICROSOFT, 1))
        return helper.make_model(
            graph,
            opset_imports=opsets,
            ir_version=IR_VERSION,
            producer_name="xlnet-ref",
            producer_version=__version__,
        )
