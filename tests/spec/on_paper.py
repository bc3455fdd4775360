"""Running paper.py on what the array call is given, and holding another model to the result."""

import numpy as np

from xlnet_ref import paper


def theta_of(model):
    """The parameters, a gradient of zeros, and that gradient's arrays by name."""
    tensors = {name: value.astype(np.float64) for name, value in model.tensors.items()}
    gelu = {"gelu": paper.gelu, "gelu_new": paper.gelu_tanh}[model.config.ff_activation]
    gradients = {name: np.zeros_like(value) for name, value in tensors.items()}
    return paper.parameters(tensors, gelu), paper.parameters(gradients), gradients


def by_paper(model, batch, earlier):
    """The targets' logits as log p, the loss and its gradients. `earlier` is [B, M] tokens."""
    theta, dtheta, gradients = theta_of(model)
    total, log_p = 0, []
    for text, before in zip(batch.texts, earlier, strict=True):
        memory = []
        if count := len(before):
            sees = paper.sees_as_released(range(count), count)
            h, _, _ = paper.two_streams(theta, before, [0] * count, sees, [])
            memory = paper.remember([], h, model.config.mem_len or 0)
            # Offsets count padding, so pads before the text put its memory further back.
            memory = [{j - text.left: state for j, state in layer.items()} for layer in memory]
        arguments = theta, text.x, text.segment, paper.sees_as_released(text.z, text.c), memory
        _, g, _ = paper.two_streams(*arguments)
        log_p += [paper.predict(theta, g[i])[0] for i in sorted(g)]
        value, backward = paper.log_likelihood(*arguments)
        backward(dtheta)
        total += value
    mean = -1 / len(log_p)  # the codes minimize a mean, where the paper maximizes a sum
    return np.array(log_p), total * mean, {name: d * mean for name, d in gradients.items()}


def log_p_of(logits, keywords):
    used = logits[keywords["labels"] >= 0]
    return used - np.logaddexp.reduce(used, axis=-1, keepdims=True)
