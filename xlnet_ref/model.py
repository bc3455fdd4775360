"""The NumPy model, as users hold it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .call.backend import every_row, summary_rows_only
from .call.labels import has_labels, loss_for, own_loss
from .call.numpy_backend import NumpyBackend, NumpyCall
from .call.request import Keywords, Output, TrainingStep, named_logits
from .checkpoint.config import ModelConfig
from .checkpoint.contents import Checkpoint
from .checkpoint.initial import add_tokens
from .checkpoint.load import load_checkpoint
from .checkpoint.names import to_tensors
from .checkpoint.save import save_checkpoint
from .methods import Tasks
from .options import as_keywords
from .spec import model as spec
from .spec.arrays import Array
from .spec.config import Run
from .tasks.attribute import AttributeOptions, Attribution, attribute
from .tasks.inputs import collected
from .text.tokenizer.tokenizer import Tokenizer


def load(
    source: str | os.PathLike[str],
    dtype: DTypeLike = "float32",
    revision: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    tokenizer: str | os.PathLike[str] | Tokenizer | None = None,
    like: str | None = None,
    segment_ids: bool | None = None,
    special_tokens: bool | None = None,
    label_names: Sequence[str] | None = None,
    problem_type: str | None = None,
) -> "Model":
    """Open a checkpoint of XLNet or of a BERT: a folder, a weights file or a hub id.

    dtype: "float32", or "float64" to compare with another implementation.
    revision: a branch, tag or commit on the hub.
    overrides: config values to replace, such as {"mem_len": 128}.
    tokenizer: a folder, a file or a hub id, in place of the checkpoint's own.
    like: "transformers" makes the tasks answer as its pipelines do for this folder.
    segment_ids: whether the tasks tell the model which text a token belongs to.
    special_tokens: whether a literal "<sep>" in a text is that token.
    label_names: a name for each class or tag, in the order of their ids.
    problem_type: "single-label", "multi-label" or "regression", for a classifier.
    """
    checkpoint = load_checkpoint(
        source,
        dtype=dtype,
        revision=revision,
        overrides=overrides,
        tokenizer=tokenizer,
        like=like,
        segment_ids=segment_ids,
        special_tokens=special_tokens,
        label_names=label_names,
        problem_type=problem_type,
    )
    return Model(checkpoint)


class Model(Tasks):
    """A model that runs on the spec. `xlnet_ref.load` and `xlnet_ref.create` make one."""

    supports_dropout = True  # which tells `check_port` to pass `dropout_rng`
    _backend: NumpyBackend

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._backend = NumpyBackend.of(
            checkpoint.config.for_tasks(),
            checkpoint.tensors,
            checkpoint.tokenizer,
            checkpoint.modules,
        )
        self._dtype = self._backend.parameters.backbone.embedding_VD.dtype

    def __repr__(self) -> str:
        count = sum(tensor.size for tensor in self.tensors.values())
        return f"<Model: {self.config.summary}, {count:,} {self._dtype} parameters>"

    @property
    def config(self) -> ModelConfig:
        return self._checkpoint.config

    @property
    def tensors(self) -> Mapping[str, Array]:
        """The weights, under the names that `save` writes. Update them in place to train."""
        return self._checkpoint.tensors

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that transformers can load. `overwrite` replaces one that we wrote."""
        save_checkpoint(self._checkpoint, Path(folder), overwrite=overwrite)

    def with_tokens(self, tokens: list[str]) -> "Model":
        """A model whose vocabulary and embeddings also have these tokens."""
        return Model(add_tokens(self._checkpoint, tokens))

    @as_keywords(AttributeOptions)
    def attribute(self, texts: Iterable[Any], options: AttributeOptions) -> list[Attribution]:
        """Each word's part in a classifier's label, for texts or pairs, by integrated gradients."""
        return collected(attribute(self._backend, texts, options), texts, options.progress)

    @overload
    def __call__(
        self,
        input_ids: ArrayLike | None = None,
        *,
        inputs_embeds: ArrayLike | None = None,
        head_mask: ArrayLike | None = None,
        output_attentions: bool = False,
        output_hidden_states: bool = False,
        return_dict: Literal[True] | None = None,
        **keywords: Unpack[Keywords],
    ) -> Output: ...

    @overload
    def __call__(
        self,
        input_ids: ArrayLike | None = None,
        *,
        inputs_embeds: ArrayLike | None = None,
        head_mask: ArrayLike | None = None,
        output_attentions: bool = False,
        output_hidden_states: bool = False,
        return_dict: Literal[False],
        **keywords: Unpack[Keywords],
    ) -> tuple[Any, ...]: ...

    def __call__(
        self,
        input_ids: ArrayLike | None = None,
        *,
        inputs_embeds: ArrayLike | None = None,
        head_mask: ArrayLike | None = None,
        output_attentions: bool = False,
        output_hidden_states: bool = False,
        return_dict: bool | None = None,
        **keywords: Unpack[Keywords],
    ) -> Output | tuple[Any, ...]:
        """One forward pass, without dropout. The arguments are those of transformers.

        attention_mask is 1 on real tokens, and token_type_ids gives each token's segment.
        perm_mask and target_mapping come from `xlnet_ref.permutation_masks`. use_mems=True starts
        a memory, and mems continues one. With labels, the result has a loss. BERT takes
        position_ids. docs/python.md gives every shape.
        """
        call = NumpyCall(
            self._backend, self._checkpoint, input_ids, inputs_embeds, head_mask, keywords
        )
        request, segment = call.request, call.request.segment
        seen = call.observe(output_attentions, output_hidden_states)
        if output_attentions or output_hidden_states:  # the last layer must run both streams
            rows = segment.token_BT.shape[1] + segment.target_BP.shape[1]
            segment = replace(segment, read_BN=every_row(len(segment.token_BT), 0, rows))
        h_BQD, mems = call.backend.encode(segment, request.mems)
        h_BND = h_BQD[:, -request.segment.read_BN.shape[1] :]
        logits: spec.Logits = ()
        real_BN = spec.real_rows(request.segment)
        if self.config.kind.outputs:
            logits = call.backend.head(h_BND, real_BN, request.passage)
        loss = loss_for(self.config, request, self._dtype) if has_labels(request) else None
        output = Output(
            last_hidden_state=h_BND,
            pooler_output=call.backend.pooled(h_BND, real_BN) if self.config.has_pooler else None,
            loss=loss(*logits)[0] if loss else None,
            mems=mems if request.wants_mems else None,
            attentions=call.attentions(seen) if output_attentions else None,
            hidden_states=call.hidden_states(seen) if output_hidden_states else None,
            **named_logits(self.config, request, logits),
        )
        return output if return_dict in (None, True) else output.to_tuple()

    def loss_and_gradients(
        self,
        input_ids: ArrayLike | None = None,
        *,
        inputs_embeds: ArrayLike | None = None,
        head_mask: ArrayLike | None = None,
        output_attentions: bool = False,
        output_hidden_states: bool = False,
        dropout_rng: np.random.Generator | None = None,
        loss: Callable[..., tuple[Any, ...]] | None = None,
        **keywords: Unpack[Keywords],
    ) -> TrainingStep:
        """The loss and its gradient for every tensor. It takes the array call's arguments, and:

        dropout_rng: turns dropout on, and draws its masks.
        loss: your own, in place of labels. It takes the logits and returns (value, dlogits). An
            answer head passes each of its outputs, and a model with no head its final states.
        """
        call = NumpyCall(
            self._backend, self._checkpoint, input_ids, inputs_embeds, head_mask, keywords
        )
        request, segment = call.request, call.request.segment
        if loss is None:
            loss = loss_for(self.config, request, self._dtype)
        else:
            loss = own_loss(loss, self.config, request)
        if self.config.kind.reads == "summary":
            segment = summary_rows_only(self.config, segment)
        step = spec.loss_and_gradients(
            call.backend.parameters,
            self.config,
            segment,
            request.mems,
            request.passage,
            loss,
            Run(rng=dropout_rng),
        )
        gradients = to_tensors(self.config, call.masked(step.gradients))
        gradients = {name: gradients[name] for name in self.tensors}
        if inputs_embeds is not None:
            gradients["inputs_embeds"] = step.dembedded_BTD.reshape(np.shape(inputs_embeds))
        shown = Output()
        if output_attentions or output_hidden_states:
            shown = self(
                input_ids,
                inputs_embeds=inputs_embeds,
                head_mask=head_mask,
                output_attentions=output_attentions,
                output_hidden_states=output_hidden_states,
                **keywords,
            )
        return TrainingStep(
            loss=step.loss,
            gradients=gradients,
            mems=call.backend.owned(step.memory) if request.wants_mems else None,
            attentions=shown.attentions,
            hidden_states=shown.hidden_states,
            **named_logits(self.config, request, step.logits),
        )


def float32_copy(model: Model) -> Checkpoint:
    """For training to change."""
    tensors = {name: tensor.astype(np.float32) for name, tensor in model.tensors.items()}
    return replace(model._checkpoint, tensors=tensors)
