"""Golden cases from transformers' XLNet, run in float64."""

from typing import Any
from unittest import mock

import torch
import transformers

from .folder import write_cases
from .recipes import Arrays, Recipe, transformers_recipes

Tensors = dict[str, torch.Tensor]


def build(recipe: Recipe) -> Any:
    config = transformers.XLNetConfig.from_dict(dict(recipe.config))
    model = getattr(transformers, f"XLNet{recipe.architecture}")(config).double().eval()
    for name, parameter in model.named_parameters():
        parameter.data.copy_(torch.from_numpy(recipe.weight(name, tuple(parameter.shape))))
    return model


def beam_outputs(model: Any, inputs: Tensors) -> Tensors:
    """The training call returns only a loss, so ask the head's parts for the rest."""
    text = {name: inputs[name] for name in ("input_ids", "attention_mask", "token_type_ids")}
    hidden, p_mask = model.transformer(**text).last_hidden_state, inputs["p_mask"]
    end = model.end_logits(hidden, start_positions=inputs["start_positions"], p_mask=p_mask)
    return {
        "start_log_probs": model.start_logits(hidden, p_mask=p_mask).log_softmax(-1),
        "end_log_probs": end.log_softmax(-1),
        "cls_logits": model(**text, p_mask=p_mask, cls_index=inputs["cls_index"]).cls_logits,
    }


def outputs(recipe: Recipe, out: Any) -> Tensors:
    names = ("last_hidden_state", "logits", "start_logits", "end_logits")
    found = {name: out[name] for name in names if name in out}
    if out.mems and recipe.memories:
        found["mems"] = torch.stack(out.mems).transpose(1, 2)
    if recipe.intermediates:
        found["hidden_states"] = torch.cat(out.hidden_states, dim=1)
        found["attentions"] = torch.stack(
            [torch.stack(layer) if isinstance(layer, tuple) else layer for layer in out.attentions]
        )
    return found


def compute(recipe: Recipe) -> tuple[Arrays, Arrays]:
    model, mems, expected = build(recipe), None, {}
    flags = {"output_attentions": recipe.intermediates, "use_mems": len(recipe.segments) > 1}
    for number, segment in enumerate(recipe.segments):
        inputs = {name: torch.tensor(value) for name, value in segment.items()}
        wanted = dict(model.named_parameters())
        if "inputs_embeds" in inputs:
            wanted["inputs_embeds"] = inputs["inputs_embeds"].requires_grad_()
        out = model(**inputs, mems=mems, output_hidden_states=recipe.intermediates, **flags)
        mems, found = out.mems, outputs(recipe, out)
        if recipe.architecture == "ForQuestionAnswering":
            found |= beam_outputs(model, inputs)
        expected |= {f"out/s{number}/{name}": value for name, value in found.items()}
    if "loss" in out:
        gradients = torch.autograd.grad(out.loss, list(wanted.values()), materialize_grads=True)
        expected["loss"] = out.loss
        expected |= {f"grad/{name}": value for name, value in zip(wanted, gradients, strict=True)}
    weights = {name: value.detach().numpy() for name, value in model.named_parameters()}
    return weights, {name: value.detach().numpy() for name, value in expected.items()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    with mock.patch.object(torch.Tensor, "float", torch.Tensor.double):  # for the sinusoids
        write_cases(
            transformers_recipes(),
            compute,
            "huggingface/transformers, models/xlnet, with its sinusoids computed in float64",
            ["transformers", "torch"],
        )
