"""The spec as a backend, and the array call's keywords that it alone takes."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..checkpoint.config import ModelConfig
from ..checkpoint.contents import Checkpoint
from ..checkpoint.names import backbone_prefix, to_tree
from ..checkpoint.sentence import SentenceModules
from ..errors import NotFiniteError
from ..spec import bert, model
from ..spec.answers import Passage
from ..spec.arrays import Array, Mask, leaves
from ..spec.backbone import Segment
from ..spec.config import Run
from ..spec.ops import take_rows
from ..text.tokenizer.tokenizer import Tokenizer
from . import checks
from .backend import Backend, Identity, Mems
from .request import Keywords, id_shapes, parse_request


@dataclass
class NumpyBackend(Backend):
    config: ModelConfig
    tensors: Mapping[str, Array]
    parameters: model.Parameters  # the same arrays, as the spec takes them
    identity: Identity
    has_query_stream: bool
    maybe_tokenizer: Tokenizer | None
    modules: SentenceModules | None = None
    run: Run = field(default_factory=Run)
    keeps_positions: bool = True

    @classmethod
    def of(
        cls,
        config: ModelConfig,
        tensors: Mapping[str, Array],
        tokenizer: Tokenizer | None,
        modules: SentenceModules | None = None,
    ) -> "NumpyBackend":
        parameters = to_tree(config, tensors)
        weight = leaves(parameters.backbone.layers[0].attention)[1]
        kind = f"numpy {weight.dtype} {config.n_layer} x {weight.shape}"
        identity = Identity(kind, tuple(weight.reshape(-1)[:64].tolist()))
        has_query_stream = backbone_prefix(config) + "mask_emb" in tensors
        return cls(config, tensors, parameters, identity, has_query_stream, tokenizer, modules)

    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        p = self.parameters
        with np.errstate(all="ignore"):
            h_BND, memory, _ = model.encode(p, self.config, segment, mems, self.run)
        if not p.backbone.layers:  # it is the last layer that picks the rows
            h_BND = take_rows(h_BND, segment.read_BN)[0]
        return _finite(h_BND), self.owned(memory)

    def head(self, h_BND: Array, real_BN: Mask, passage: Passage | None) -> model.Logits:
        with np.errstate(all="ignore"):
            logits = model.head(self.parameters, self.config, h_BND, real_BN, passage, self.run)[0]
        return tuple(map(_finite, logits))

    def pooled(self, h_BTD: Array, real_BT: Mask) -> Array:
        assert isinstance(self.parameters.head, bert.Pooler)
        return bert.pooler(self.parameters.head, h_BTD, real_BT)

    def first_layers(self, count: int) -> "NumpyBackend":
        backbone = self.parameters.backbone
        shallow = replace(backbone, layers=backbone.layers[:count])  # type: ignore[arg-type]
        return replace(self, parameters=model.Parameters(shallow, None))

    @property
    def fingerprint(self) -> list[int]:
        return [zlib.crc32(tensor.tobytes()) for tensor in self.tensors.values()]


def _finite(x: Array) -> Array:
    if not np.isfinite(x).all():
        raise NotFiniteError(
            f"The model gave NaN or infinity: its weights are damaged, or too large for {x.dtype}. "
            "Use another copy or an earlier checkpoint."
        )
    return x


class NumpyCall:
    """One call's checked request, and a backend that follows the checkpoint's own config."""

    def __init__(
        self,
        backend: NumpyBackend,
        checkpoint: Checkpoint,
        input_ids: ArrayLike | None,
        inputs_embeds: ArrayLike | None,
        head_mask: ArrayLike | None,
        keywords: Keywords,
    ) -> None:
        config = checkpoint.config
        dtype = backend.parameters.backbone.embedding_VD.dtype
        self.backend = replace(backend, config=config)
        embedded = None
        if inputs_embeds is not None:
            shapes = [(*shape, config.embedding_width) for shape in id_shapes(backend)]
            embedded = checks.reals("inputs_embeds", inputs_embeds, dtype, *shapes)
        self.request = parse_request(self.backend, input_ids, embedded, keywords)
        self._kept_LH: Array | None = None
        if head_mask is not None:
            full = config.n_layer, config.n_head
            kept = checks.reals("head_mask", head_mask, dtype, full[1:], full)
            self._kept_LH = np.broadcast_to(kept, full)
            self.backend.parameters = self.masked(backend.parameters)

    def masked(self, p: model.Parameters) -> model.Parameters:
        """Masking a head scales its output projection, and so the gradient of that as well."""
        if self._kept_LH is None:
            return p

        def scaled(a: Any, kept_H: Array) -> Any:
            if not isinstance(a, bert.BertAttention):
                return replace(a, output_DHE=a.output_DHE * kept_H[:, None])
            kept_I = kept_H.repeat(len(a.output.bias_O) // len(kept_H))
            return replace(a, output=replace(a.output, weight_OI=a.output.weight_OI * kept_I))

        backbone: Any = p.backbone
        pairs = zip(backbone.layers, self._kept_LH, strict=True)
        layers = tuple(replace(x, attention=scaled(x.attention, kept_H)) for x, kept_H in pairs)
        return replace(p, backbone=replace(backbone, layers=layers))

    def observe(self, attentions: bool, hidden_states: bool) -> dict[str, Array]:
        """A dict that the pass will fill with the values asked for."""
        wanted = (("probability",) if attentions else ()) + (
            ("embedding", "forward/output") if hidden_states else ()
        )
        seen: dict[str, Array] = {}

        def observer(name: str, value: Array) -> None:
            if name.endswith(wanted):
                seen[name] = value

        self.backend.run = Run(observer=observer)
        return seen

    def attentions(self, seen: dict[str, Array]) -> tuple[Any, ...]:
        """[B, H, T, K] for each layer; with targets, paired with the queries' [B, H, P, K]."""
        layers = [value for name, value in seen.items() if name.endswith("probability")]
        if self._kept_LH is not None:
            layers = [p * H[:, None, None] for p, H in zip(layers, self._kept_LH, strict=True)]
        by_stream = [self._streams(probability, axis=2) for probability in layers]
        return tuple(streams if len(streams) == 2 else streams[0] for streams in by_stream)

    def hidden_states(self, seen: dict[str, Array]) -> tuple[Array, ...]:
        """The embeddings, then each layer's output; with targets, the two streams alternate."""
        states = [value for name, value in seen.items() if not name.endswith("probability")]
        return tuple(stream for state in states for stream in self._streams(state, axis=1))

    def _streams(self, stacked: Array, axis: int) -> tuple[Array, ...]:
        content, query = np.split(stacked, [self.request.segment.token_BT.shape[1]], axis)
        return (content, query) if query.size else (content,)
