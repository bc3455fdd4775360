"""Naming the first layer at which a bundle departs from the spec."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import onnx

from xlnet_ref.call.backend import summary_rows_only
from xlnet_ref.call.numpy_backend import NumpyBackend
from xlnet_ref.conformance.compare import first_departure
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.config import Run

from ..running.backend import OnnxBackend
from ..running.program import Program
from ..running.published import PublishedBackend
from ..running.sessions import Sessions

TRACED = ("embedding", "attention/output", "feed_forward/output")  # named alike in spec and graphs
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


class TracingSessions(Sessions):
    """Runs each graph with its blocks' outputs exposed, and keeps them."""

    seen: dict[str, Any]

    def _start(self, role: str) -> Program:
        model = onnx.load(self.bundle.folder / self.graphs[role], load_external_data=False)
        for name in (node.output[0] for node in model.graph.node):
            if name.endswith(TRACED):
                model.graph.output.add(name=name)
        options = self._options(role)
        options.add_session_config_entry(_WEIGHTS_FOLDER, str(self.bundle.folder))
        return Program(self.device, model.SerializeToString(), options)

    def run(self, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        outputs = super().run(*arguments, **keywords)
        self.seen = {name.removeprefix("/"): value for name, value in outputs.items()}
        return outputs


def locate_fault(
    spec: NumpyBackend, bundle: OnnxBackend, role: str, segment: Segment, tolerance: float
) -> str | None:
    """The first block that departs on this input; None if the backbone agrees throughout."""
    bundle.sessions.close_graphs()
    with closing(TracingSessions(bundle.bundle, bundle.sessions.device)) as tracing:
        traced = PublishedBackend(replace(bundle.parts, sessions=tracing))
        (traced.predict if role == "logits" else traced.encode)(segment, None)
    reference: dict[str, Array] = {}

    def record(name: str, value: Array) -> None:
        if name.endswith(TRACED):
            reference[name] = value

    if role == "logits" and spec.config.kind.reads == "summary":
        segment = summary_rows_only(spec.config, segment)
    replace(spec, run=Run(observer=record)).encode(segment, None)
    found = {name: tracing.seen[name].reshape(value.shape) for name, value in reference.items()}
    departure = first_departure(reference, found, tolerance=tolerance)
    return str(departure) if departure else None
