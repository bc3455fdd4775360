"""The spec as a backend."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..checkpoint.config import ModelConfig
from ..checkpoint.names import backbone_prefix, to_tree
from ..checkpoint.sentence import Steps
from ..spec import bert, model
from ..spec.answers import Passage
from ..spec.arrays import Array, Mask, leaves
from ..spec.backbone import Segment
from ..spec.config import Run
from ..spec.memory import Memory
from ..spec.ops import take_rows
from ..text.tokenizer import Tokenizer
from .backend import Backend, Identity, Mems


@dataclass
class NumpyBackend(Backend):
    config: ModelConfig
    parameters: model.Model
    identity: Identity
    has_query_stream: bool
    text: Tokenizer | None
    steps: Steps | None = None
    run: Run = field(default_factory=Run)
    keeps_positions: bool = True

    @classmethod
    def of(
        cls,
        config: ModelConfig,
        tensors: Mapping[str, Array],
        tokenizer: Tokenizer | None,
        steps: Steps | None = None,
    ) -> "NumpyBackend":
        parameters = to_tree(config, tensors)
        weight = leaves(parameters.backbone.layers[0].attention)[1]
        kind = f"numpy {weight.dtype} {config.n_layer} x {weight.shape}"
        identity = Identity(kind, tuple(weight.reshape(-1)[:64].tolist()))
        has_query_stream = backbone_prefix(config) + "mask_emb" in tensors
        return cls(config, parameters, identity, has_query_stream, tokenizer, steps)

    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        p = self.parameters
        h_BND, memory, _ = model.encode(p, self.config, segment, as_memory(mems), self.run)
        if not p.backbone.layers:  # it is the last layer that picks the rows
            h_BND = take_rows(h_BND, segment.read_BN)[0]
        return h_BND, self.as_mems(memory)

    def head(self, h_BND: Array, real_BN: Mask, passage: Passage | None) -> model.Logits:
        return model.head(self.parameters, self.config, h_BND, real_BN, passage, self.run)[0]

    def pooled(self, h_BTD: Array, real_BT: Mask) -> Array:
        assert isinstance(self.parameters.head, bert.Pooler)
        return bert.pooler(self.parameters.head, h_BTD, real_BT)

    def first_layers(self, count: int) -> "NumpyBackend":
        backbone = self.parameters.backbone
        shallow = replace(backbone, layers=backbone.layers[:count])  # type: ignore[arg-type]
        return replace(self, parameters=model.Model(shallow, None))

    def as_mems(self, memory: Memory) -> Mems:
        places = memory.position_BM, memory.segment_id_BM
        return Mems(memory.states_LBMD, memory.real_BM, self.identity, *places)


def as_memory(mems: Mems | None) -> Memory | None:
    return Memory(mems.states, mems.real_BM, mems.position_BM, mems.segment_id_BM) if mems else None
