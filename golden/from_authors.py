"""Golden cases from the XLNet authors' TensorFlow code, run in float64."""

import json
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from .folder import write_cases
from .recipes import IGNORED, Arrays, Recipe, authors_recipes, rows_to_permute
from .tensorflow_1 import import_authors, tf

modeling, function_builder = import_authors("modeling"), import_authors("function_builder")
Tensors = dict[str, Any]

# Applied in order, these turn the authors' variable names into transformers'.
RENAMES = [
    (r"^model/", ""),
    (r"word_embedding/lookup_table", "word_embedding/weight"),
    (r"mask_emb/mask_emb", "mask_emb"),
    (r"^transformer/layer_", "transformer/layer/"),
    (r"(rel_attn/.)/kernel", r"\1"),
    (r"(rel_attn|ff)/LayerNorm", r"\1/layer_norm"),
    (r"sequnece_summary", "sequence_summary"),
    (r"^(classification|regression)_task/logit|^logits/dense", "logits_proj"),
    (r"(kernel|gamma)$", "weight"),
    (r"beta$", "bias"),
    (r"/", "."),
]
STACKED_BY_LAYER = ("r_w_bias", "r_r_bias", "r_s_bias", "seg_embed")


def renamed(recipe: Recipe, variables: Arrays) -> Arrays:
    tensors = {}
    for original, value in variables.items():
        name = original
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        if (last := name.split(".")[-1]) in STACKED_BY_LAYER:
            tensors |= {f"transformer.layer.{n}.rel_attn.{last}": v for n, v in enumerate(value)}
        else:
            tensors[name] = value.T if original.endswith("kernel") and value.ndim == 2 else value
    prefix = "transformer." if recipe.architecture == "Model" else ""
    return {name.removeprefix(prefix): value for name, value in tensors.items()}


def settings(recipe: Recipe) -> dict[str, Any]:
    config = recipe.config
    return config | {
        "n_token": config["vocab_size"],
        "ff_activation": {"gelu_new": "gelu", "relu": "relu"}[config["ff_activation"]],
        "dropatt": 0.0,
        "use_tpu": False,
        "use_bfloat16": False,
    }


def constant(value: Any) -> Any:
    return tf.constant(value, tf.float64 if value.dtype.kind == "f" else tf.int32)


def language_model(recipe: Recipe) -> Tensors:
    """Bare and language models, through `transformer_xl`: only it offers causal attention."""
    expected, mems = {}, None
    for number, segment in enumerate(recipe.segments):
        inputs = {name: constant(np.moveaxis(value, 0, -1)) for name, value in segment.items()}
        real, mapping = inputs.get("attention_mask"), inputs.get("target_mapping")
        hidden, mems, table = modeling.transformer_xl(
            inputs["input_ids"],
            seg_id=inputs.get("token_type_ids"),
            input_mask=None if real is None else 1 - tf.cast(real, tf.float64),
            perm_mask=inputs.get("perm_mask"),
            target_mapping=mapping,
            inp_q=None if mapping is None else tf.reduce_sum(mapping, 0),
            mems=mems,
            initializer=None,
            is_training=False,
            **settings(recipe),
        )
        if len(recipe.segments) > 1 and recipe.memories:
            expected[f"out/s{number}/mems"] = tf.transpose(tf.stack(mems), [0, 2, 1, 3])
        if recipe.architecture == "Model":
            expected[f"out/s{number}/last_hidden_state"] = tf.transpose(hidden, [1, 0, 2])
            continue
        labels = inputs.get("labels", tf.zeros(hidden.shape[:2], tf.int32))
        # `lm_loss` returns no logits, so catch them on their way into the cross-entropy.
        name = "sparse_softmax_cross_entropy_with_logits"
        with mock.patch.object(tf.nn, name, wraps=getattr(tf.nn, name)) as cross_entropy:
            losses = modeling.lm_loss(
                hidden, tf.maximum(labels, 0), *table.shape, None, table, tie_weight=True
            )
        logits = cross_entropy.call_args.kwargs["logits"]
        expected[f"out/s{number}/logits"] = tf.transpose(logits, [1, 0, 2])
        if "labels" in inputs:
            expected["loss"] = tf.reduce_mean(losses[tf.not_equal(labels, IGNORED)])
    return expected


def answers(flags: Any, features: Tensors) -> Tensors:
    training = "start_positions" in features
    flags.start_n_top = flags.end_n_top = length = features["input_ids"].shape[1]
    found = function_builder.get_qa_outputs(flags, features, training)
    expected = {"out/s0/cls_logits": found["cls_logits"]}
    if not training:  # a beam as wide as the row; its first ends follow the most likely start
        for side in ("start", "end"):
            by_position = tf.argsort(found[f"{side}_top_index"][:, :length])
            top = found[f"{side}_top_log_probs"]
            expected[f"out/s0/{side}_log_probs"] = tf.gather(top, by_position, batch_dims=1)
        return expected
    # The loss of the authors' run_squad.py, which cannot be imported without its command line.
    losses = tf.nn.sigmoid_cross_entropy_with_logits(
        labels=features["is_impossible"], logits=found["cls_logits"]
    )
    for side in ("start", "end"):
        expected[f"out/s0/{side}_log_probs"] = log_probs = found[f"{side}_log_probs"]
        losses -= tf.gather(log_probs, features[f"{side}_positions"], batch_dims=1)
    return expected | {"loss": tf.reduce_mean(losses) / 2}


def fine_tuned(recipe: Recipe, config_file: Path) -> Tensors:
    """The other heads, through the functions that the authors' fine-tuning scripts call."""
    config_file.write_text(json.dumps(settings(recipe)))
    flags = SimpleNamespace(
        **settings(recipe),
        model_config_path=str(config_file),
        use_summ_proj=recipe.config["summary_use_proj"],
        init="normal",
        init_std=1.0,
        init_range=1.0,
        cls_scope=None,
        task_name="task",
    )
    (segment,) = recipe.segments
    features = {name: constant(value) for name, value in segment.items()}
    real = segment.get("attention_mask", np.ones(segment["input_ids"].shape))
    features["input_mask"] = constant(1.0 - real)
    features["segment_ids"] = features["token_type_ids"]
    features["label_ids"] = features.get("labels")
    if recipe.architecture == "ForQuestionAnswering":
        return answers(flags, features)
    if recipe.architecture == "ForMultipleChoice":
        loss, _, logits = function_builder.get_race_loss(flags, features, True)
    elif (classes := len(recipe.config["id2label"])) > 1:
        loss, _, logits = function_builder.get_classification_loss(flags, features, classes, True)
    else:
        loss, _, logits = function_builder.get_regression_loss(flags, features, True)
    return {"loss": loss, "out/s0/logits": tf.reshape(logits, [len(real), -1])}


def add_unused_variables(config: dict[str, Any]) -> None:
    """The authors' graph has only the variables that it uses; a checkpoint needs them all."""
    layers, head = config["n_layer"], [config["n_head"], config["d_head"]]
    with tf.variable_scope("model/transformer", reuse=tf.AUTO_REUSE, dtype=tf.float64):
        tf.get_variable("mask_emb/mask_emb", [1, 1, config["d_model"]])
        tf.get_variable("r_s_bias", [layers, *head])
        tf.get_variable("seg_embed", [layers, 2, *head])


def compute(recipe: Recipe) -> tuple[Arrays, Arrays]:
    with tf.Graph().as_default(), tf.Session() as session, tempfile.TemporaryDirectory() as scratch:
        if recipe.architecture in ("Model", "LMHeadModel"):
            with tf.variable_scope("model", reuse=tf.AUTO_REUSE):
                expected = language_model(recipe)
        else:
            expected = fine_tuned(recipe, Path(scratch, "xlnet_config.json"))
        add_unused_variables(recipe.config)
        variables = {variable.op.name: variable for variable in tf.global_variables()}
        gradients = {}
        if "loss" in expected:
            found = tf.gradients(
                expected["loss"], [*variables.values()], unconnected_gradients="zero"
            )
            gradients = dict(zip(variables, map(tf.convert_to_tensor, found), strict=True))
        weights = {name: recipe.weight(name, tuple(v.shape)) for name, v in variables.items()}
        session.run([variables[name].assign(value) for name, value in weights.items()])
        values, gradient_values = session.run([expected, gradients])
    values |= {f"grad/{name}": value for name, value in renamed(recipe, gradient_values).items()}
    return renamed(recipe, weights), values


def permutations() -> Arrays:
    """The masks of the authors' data pipeline, and the shuffled index that each was made from."""
    with mock.patch.dict(sys.modules, sentencepiece=mock.Mock()):  # imported, but not used here
        data_utils = import_authors("data_utils")
    calls = {}
    for number, (tokens, is_masked, perm_size) in enumerate(rows_to_permute()):
        with tf.Graph().as_default(), tf.Session() as session:
            tf.set_random_seed(number)
            inputs = tf.constant(tokens)
            # `_local_perm` does not return the index, so catch it on its way into `where`.
            with mock.patch.object(tf, "where", wraps=tf.where) as where:
                perm_mask, _, target_mask, *_ = data_utils._local_perm(
                    inputs, inputs, tf.constant(is_masked), perm_size, len(tokens)
                )
            index = where.call_args_list[0].args[2]
            call = session.run({"index": index, "perm_mask": perm_mask, "target_mask": target_mask})
        call |= {name: call[name].astype(bool) for name in ("perm_mask", "target_mask")}
        call |= {"inputs": tokens, "is_masked": is_masked}
        calls |= {f"c{number}/{name}": value for name, value in call.items()}
    return calls


if __name__ == "__main__":
    tf.logging.set_verbosity(tf.logging.ERROR)
    write_cases(
        authors_recipes(),
        compute,
        "zihangdai/xlnet as packaged in xlnet-tensorflow, with float32 pointed at float64",
        ["xlnet-tensorflow", "tensorflow-cpu"],
    )
    np.savez_compressed(Path(sys.argv[1], "local_perm.npz"), allow_pickle=False, **permutations())
