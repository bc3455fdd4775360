"""The spec as a backend."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..checkpoint.config import ModelConfig
from ..checkpoint.names import backbone_prefix, to_tree
from ..checkpoint.sentence import SentenceModules
from ..spec import bert, model
from ..spec.answers import Passage
from ..spec.arrays import Array, Mask, leaves
from ..spec.backbone import Segment
from ..spec.config import Run
from ..spec.ops import take_rows
from ..text.tokenizer import Tokenizer
from .backend import Backend, Identity, Mems


@dataclass
class NumpyBackend(Backend):
    config: ModelConfig
    tensors: Mapping[str, Array]
    parameters: model.Model  # the same arrays, as the spec takes them
    identity: Identity
    has_query_stream: bool
    text: Tokenizer | None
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
        h_BND, memory, _ = model.encode(p, self.config, segment, mems, self.run)
        if not p.backbone.layers:  # it is the last layer that picks the rows
            h_BND = take_rows(h_BND, segment.read_BN)[0]
        return h_BND, self.owned(memory)

    def head(self, h_BND: Array, real_BN: Mask, passage: Passage | None) -> model.Logits:
        return model.head(self.parameters, self.config, h_BND, real_BN, passage, self.run)[0]

    def pooled(self, h_BTD: Array, real_BT: Mask) -> Array:
        assert isinstance(self.parameters.head, bert.Pooler)
        return bert.pooler(self.parameters.head, h_BTD, real_BT)

    def first_layers(self, count: int) -> "NumpyBackend":
        backbone = self.parameters.backbone
        shallow = replace(backbone, layers=backbone.layers[:count])  # type: ignore[arg-type]
        return replace(self, parameters=model.Model(shallow, None))

    @property
    def fingerprint(self) -> list[int]:
        return [zlib.crc32(tensor.tobytes()) for tensor in self.tensors.values()]
