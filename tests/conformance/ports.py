"""Our own model, with mistakes planted in it."""

import json

import xlnet_ref
from xlnet_ref.spec import attention, backbone, relative


def port_that(change=lambda keywords: keywords, overrides=lambda config: {}):
    """Forward only, with its config or its arguments spoilt."""

    def load(folder):
        config = json.loads((folder / "config.json").read_text())
        model = xlnet_ref.load(folder, overrides=overrides(config))
        return lambda **keywords: model(**change(keywords))

    return load


def sinusoids_that(offset=lambda o: o, order=slice(None)):
    return backbone, "sinusoids", lambda o, *rest: relative.sinusoids(offset(o), *rest)[..., order]


def scores_that(terms=lambda p: p, factor=1.0, scores=attention.scores):
    return attention, "scores", lambda p, *rest: (scores(terms(p), *rest)[0] * factor, None)
