"""The spec as a backend."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..checkpoint.config import ModelConfig
from ..checkpoint.names import backbone_prefix, to_tree
from ..spec import model
from ..spec.answers import Passage
from ..spec.arrays import Array, Mask
from ..spec.backbone import Segment, backbone
from ..spec.config import Run
from ..spec.memory import Memory
from ..text.tokenizer import Tokenizer
from .backend import Backend, Identity, Mems


@dataclass
class NumpyBackend(Backend):
    config: ModelConfig
    parameters: model.Model
    identity: Identity
    has_query_stream: bool
    text: Tokenizer | None
    run: Run = field(default_factory=Run)

    @classmethod
    def of(
        cls, config: ModelConfig, tensors: Mapping[str, Array], tokenizer: Tokenizer | None
    ) -> "NumpyBackend":
        parameters = to_tree(config, tensors)
        key_DHE = parameters.backbone.layers[0].attention.key_DHE
        kind = f"numpy {key_DHE.dtype} {config.n_layer} x {key_DHE.shape}"
        identity = Identity(kind, tuple(key_DHE.reshape(-1)[:64].tolist()))
        has_query_stream = backbone_prefix(config) + "mask_emb" in tensors
        return cls(config, parameters, identity, has_query_stream, tokenizer)

    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        p = self.parameters.backbone
        h_BND, memory, _ = backbone(p, self.config, segment, as_memory(mems), self.run)
        return h_BND, self.as_mems(memory)

    def head(self, h_BND: Array, real_BN: Mask, passage: Passage | None) -> model.Logits:
        return model.head(self.parameters, self.config, h_BND, real_BN, passage, self.run)[0]

    def as_mems(self, memory: Memory) -> Mems:
        return Mems(memory.states_LBMD, memory.real_BM, self.identity)


def as_memory(mems: Mems | None) -> Memory | None:
    return Memory(mems.states, mems.real_BM) if mems else None
