"""paper.py against the golden tensors, and the spec against paper.py."""

import ast
import re
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_ref
from tests.budgets import core, examples
from tests.models import generators, random_model
from tests.spec.examples import assert_close
from tests.spec.on_paper import by_paper, log_p_of, theta_of
from xlnet_ref import paper
from xlnet_ref.checkpoint.names import to_tree
from xlnet_ref.conformance.cases import case_folder, read_case
from xlnet_ref.spec.arrays import leaves
from xlnet_ref.strategies import VOCABULARY, batches, texts

NARROW = {"d_model": 6, "n_head": 2, "d_head": 3, "d_inner": 5, "vocab_size": VOCABULARY}
# The language models without bi_data, clamp_len or same_length, but for the slowest.
COVERED = [
    *(f"transformers/{name}" for name in ("plain", "two_streams", "paper_order", "deep", "long")),
    "authors/causal_two_streams",
]


def sets_of(inputs, row):
    """The sets that a case's masks stand for, and its targets in the output's order."""
    length = inputs["input_ids"].shape[1]
    real = inputs.get("attention_mask", np.ones_like(inputs["input_ids"]))[row] == 1
    visible = real & (inputs["perm_mask"][row] == 0 if "perm_mask" in inputs else True)
    visible = np.broadcast_to(visible, (length, length))
    targets = inputs["target_mapping"][row].nonzero()[1] if "target_mapping" in inputs else []
    sees = {i: set(np.flatnonzero(visible[i])) for i in np.flatnonzero(real)}
    return paper.Sees({i: sees[i] | {i} for i in sees}, {i: sees[i] for i in targets})


def causal(sees):
    h, g = ({i: {j for j in sets[i] if j <= i} for i in sets} for sets in (sees.h, sees.g))
    return paper.Sees(h, g)


@pytest.mark.parametrize("name", COVERED)
def test_paper_matches_golden_case(name):
    model, case = xlnet_ref.load(case_folder(name), "float64"), read_case(case_folder(name))
    (theta, dtheta, gradients), total, count = theta_of(model), 0, 0
    for row in range(len(case.segments[0][0]["input_ids"])):
        memory = []
        for inputs, outputs in case.segments:
            sees = sets_of(inputs, row)
            sees = causal(sees) if model.config.attn_type == "uni" else sees
            text = theta, inputs["input_ids"][row], inputs["token_type_ids"][row], sees, memory
            h, g = paper.two_streams(*text)[:2]
            read = g if "target_mapping" in inputs else h[-1]
            for state, logits in zip(read.values(), outputs["logits"][row], strict=False):
                assert_close(paper.predict(theta, state)[0], paper.log_softmax(logits))
            if "labels" in inputs:
                value, backward = paper.log_likelihood(*text)
                backward(dtheta)
                total, count = total + value, count + len(g)
            else:
                memory = paper.remember(memory, h, model.config.mem_len or 0)
                if "mems" in outputs:
                    states = [list(layer.values()) for layer in memory]
                    assert_close(states, outputs["mems"][:, row])
    if case.loss is not None:
        assert_close(-total / count, case.loss)
        for tensor, expected in case.gradients.items():
            assert_close(-gradients[tensor] / count, expected)


def test_the_golden_case_in_the_papers_order_has_the_papers_sets():
    inputs, _ = read_case(case_folder("transformers/paper_order")).segments[-1]
    z = np.argsort((inputs["perm_mask"][0] == 0).sum(axis=1))
    assert sets_of(inputs, 0) == paper.sees_in_paper(z, 6) != paper.sees_as_released(z, 6)


@given(st.lists(st.integers(0, VOCABULARY - 1), min_size=2, max_size=7), generators)
def test_equations_1_and_2_are_the_specs_losses(x, rng):
    model, causal = (random_model(**NARROW, attn_type=kind) for kind in ("bi", "uni"))
    theta, m = theta_of(model)[0], rng.permutation(len(x)) < rng.integers(1, len(x))
    loss = causal([x], labels=[[*x[1:], -100]]).loss
    assert_close(paper.autoregressive(theta, x), -loss * (len(x) - 1))
    loss = model([np.where(m, 6, x)], labels=[np.where(m, x, -100)]).loss
    assert_close(paper.masked(theta, x, m, 6), -loss * m.sum())


def test_the_sets_of_the_papers_figure():
    sees = paper.sees_in_paper([2, 1, 3, 0], 0)  # 3, 2, 4, 1, counted from 0
    assert sees.g == {2: set(), 1: {2}, 3: {2, 1}, 0: {2, 1, 3}}
    assert sees.h == {i: sees.g[i] | {i} for i in range(4)}


@core
@given(texts(st.integers(1, 7)), st.integers(0, 3), generators)
def test_attention_over_sets_equals_masked_attention(text, remembered, rng):
    p = theta_of(random_model(**NARROW, n_layer=1))[0].layers[0]
    H = rng.normal(size=(remembered + len(text.x), 6))
    states = dict(enumerate(H, -remembered))
    sees, (h_mask, g_mask) = paper.sees_as_released(text.z, text.c), paper.masks(text.z, text.c)
    for sets, mask in (sees.h, h_mask), (sees.g, g_mask):
        for i, seen in sets.items():
            Q, KV = rng.normal(size=6), {j: states[j] for j in states if j < 0 or j in seen}
            assert_close(
                paper.masked_rel_attn(p, i, Q, H, mask[i], text.segment),
                paper.rel_attn(p, i, Q, KV, text.segment)[0],
            )


@core
@given(texts(st.integers(1, 7) | st.integers(129, 300)))
def test_the_specs_masks_are_the_papers(text):
    masks, targets = xlnet_ref.permutation_masks(text.z, text.z[text.c :]), text.z[text.c :]
    h_mask, g_mask = paper.masks(text.z, text.c)
    assert np.array_equal(masks.content_visible[0], h_mask)
    assert np.array_equal(masks.query_visible[0, targets], g_mask[targets])
    assert masks.target_positions.tolist() == [sorted(targets)]


def assert_spec_is_paper(model, batch, remembered, rng):
    earlier = rng.integers(VOCABULARY, size=(len(batch.texts), remembered))
    log_p, loss, gradients = by_paper(model, batch, earlier)
    keywords = batch.keywords()
    mems = model(earlier, use_mems=True).mems if remembered else None
    step = model.loss_and_gradients(**keywords, mems=mems)
    assert_close(log_p_of(step.logits, keywords), log_p)
    assert_close(step.loss, loss)
    for name, expected in gradients.items():
        assert_close(step.gradients[name], expected)


def models(layers, mem_len=(None, 2)):
    return st.builds(
        lambda **drawn: random_model(**NARROW, **drawn),
        seed=st.integers(0, 99),
        n_layer=layers,
        ff_activation=st.sampled_from(["gelu", "gelu_new"]),
        mem_len=st.sampled_from(mem_len),
    )


@core
@given(models(st.integers(1, 3)), batches(), st.integers(0, 4), generators)
def test_the_spec_equals_paper_in_logits_loss_and_gradients(model, batch, remembered, rng):
    assert_spec_is_paper(model, batch, remembered, rng)


@examples(10)
@given(models(st.integers(12, 24)), batches(), st.integers(1, 4), generators)
def test_the_spec_equals_paper_in_a_deep_model(model, batch, remembered, rng):
    for name, tensor in model.tensors.items():
        if name.endswith((".o", ".bias")):  # or all tokens would soon be alike
            tensor *= 0.2
    assert_spec_is_paper(model, batch, remembered, rng)


@examples(2)
@given(
    models(st.just(2), (None, 530)),
    batches(st.integers(200, 260), rows=(1, 1)),
    st.integers(540, 600),
    generators,
)
def test_the_spec_equals_paper_on_a_long_text_with_a_long_memory(model, batch, remembered, rng):
    assert_spec_is_paper(model, batch, remembered, rng)


def test_paper_imports_only_numpy_and_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(paper.__file__).read_text("utf-8"))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.split(".")[0] for name in names} - sys.stdlib_module_names == {"numpy"}


def test_the_docs_map_each_layers_tensors_to_both_sets_of_names():
    page = (Path(__file__).parents[2] / "docs/spec.md").read_text("utf-8")
    rows = re.findall(r"^\| `((?:rel_attn|ff)\.\w+)` \|.*?\| `(\w+)` \| `([\w.]+)` \|$", page, re.M)
    model = random_model()
    layers = (
        paper.parameters(model.tensors).layers,
        to_tree(model.config, model.tensors).backbone.layers,
    )
    documented = set()
    for tensor, *paths in rows:
        names = [n for n in model.tensors if f"{n}.".startswith(f"transformer.layer.1.{tensor}.")]
        documented |= set(names)
        for path, each in zip(paths, layers, strict=True):
            found = leaves(attrgetter(path)(each[1]))
            assert {id(leaf) for leaf in found} == {id(model.tensors[name]) for name in names}
    assert documented == {name for name in model.tensors if ".layer.1." in name}
