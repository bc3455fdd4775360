"""The engine, as users hold it."""

from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from xlnet_ref.call.labels import has_labels, loss_for
from xlnet_ref.call.request import Keywords, Output, named_logits, parse_request
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.methods import Tasks
from xlnet_ref.spec.model import Logits, real_rows

from .running.backend import OnnxBackend
from .running.opening import reopened


def _unpickled(*origin: Any) -> "Engine":
    """Pickles name this function, so it stays here."""
    return Engine(reopened(*origin))


class Engine(Tasks):
    """A model that runs on onnxruntime. `xlnet_onnx.load` makes one.

    Threads may share one. It pickles as its bundle's path or hub id.
    """

    _backend: OnnxBackend

    def __init__(self, backend: OnnxBackend) -> None:
        self._backend = backend

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, self._backend.origin()

    def __repr__(self) -> str:
        bundle, device = self._backend.bundle, self._backend.settings.device
        like = bundle.manifest.manner.get("like")
        running = f"{bundle.manifest.precision} on {device}" + (f", like {like}" if like else "")
        return f"<Engine {bundle.source}: {self.config.summary}, {running}>"

    @property
    def config(self) -> ModelConfig:
        return self._backend.config

    @overload
    def __call__(
        self, input_ids: ArrayLike, *, return_dict: Literal[False], **keywords: Unpack[Keywords]
    ) -> tuple[Any, ...]: ...

    @overload
    def __call__(
        self,
        input_ids: ArrayLike,
        *,
        return_dict: Literal[True] | None = None,
        **keywords: Unpack[Keywords],
    ) -> Output: ...

    def __call__(
        self, input_ids: ArrayLike, *, return_dict: bool | None = None, **keywords: Unpack[Keywords]
    ) -> Output | tuple[Any, ...]:
        """One forward pass. The arguments are those of transformers; see docs/python.md."""
        backend = self._backend
        request = parse_request(backend, input_ids, None, keywords)
        loss = loss_for(self.config, request, np.dtype("float32")) if has_labels(request) else None
        h_BND = pooled_BD = None
        logits: Logits = ()
        if not self.config.kind.is_trained:
            h_BND, mems = backend.encode(request.segment, request.mems)
            real_BN = real_rows(request.segment)
            if self.config.kind.outputs:
                logits = backend.head(h_BND, real_BN, None)
            elif self.config.has_pooler:
                pooled_BD = backend.pooled(h_BND, real_BN)
        else:
            logits, mems = backend.predict(request.segment, request.mems, request.passage)
        output = Output(
            last_hidden_state=h_BND,
            pooler_output=pooled_BD,
            loss=loss(*logits)[0] if loss else None,
            mems=mems if request.wants_mems else None,
            **named_logits(self.config, request, logits),
        )
        return output if return_dict in (None, True) else output.to_tuple()
