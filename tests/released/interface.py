"""What a program can lean on: flags, arguments, routes and their keys."""

import argparse
import inspect
from importlib import import_module
from unittest import mock

import xlnet_onnx
import xlnet_ref
from xlnet_onnx import ray_data


def commands():
    """For each command, its flags and positional arguments, with how many values each takes."""
    found = {}
    for module in "xlnet_ref.cli.main", "xlnet_onnx.cli":
        with mock.patch(f"{module}.run_program", lambda parser, _: parser):
            program = import_module(module).main([])
        (choices,) = (x.choices for x in program._actions if isinstance(x.choices, dict))
        for name, parser in choices.items():
            found[f"{program.prog} {name}"] = sorted(
                f"{flag} {x.nargs}{'+' * isinstance(x, argparse._AppendAction)}"
                for x in parser._actions
                for flag in x.option_strings or [x.metavar or x.dest]
            )
    return found


def arguments():
    """For each function, its arguments: those that can be given by position have their place."""
    owners = xlnet_ref, xlnet_onnx, ray_data, xlnet_ref.Model, xlnet_onnx.Engine
    found = {}
    for owner in owners:
        for name in getattr(owner, "__all__", [x for x in dir(owner) if x[0] != "_"]):
            if inspect.isfunction(function := getattr(owner, name)):
                found[f"{owner.__name__}.{name}"] = [
                    word
                    for place, x in enumerate(inspect.signature(function).parameters.values())
                    for word in _words(place, x)
                ]
    return found


def _words(place, parameter):
    if parameter.kind is not parameter.VAR_KEYWORD:
        return [f"{place} " * (parameter.kind is not parameter.KEYWORD_ONLY) + parameter.name]
    (typed, *_) = getattr(parameter.annotation, "__args__", [object])
    return list(getattr(typed, "__annotations__", ()))


def routes(bundle):
    """For each route, the keys that its body may have."""
    schema = xlnet_onnx.create_app(xlnet_onnx.load(bundle, threads=1)).openapi()

    def keys(node, path):
        if "$ref" in node:
            node = schema["components"]["schemas"][node["$ref"].rpartition("/")[2]]
        for inner in [*node.get("anyOf", ()), *filter(None, [node.get("items")])]:
            yield from keys(inner, path)
        for name, inner in node.get("properties", {}).items():
            yield from (f"{path}{name}", *keys(inner, f"{path}{name}."))

    def body(route):
        return route.get("requestBody", {}).get("content", {}).get("application/json", {})

    return {
        f"{method} {path}": sorted(set(keys(body(route).get("schema", {}), "")))
        for path, methods in schema["paths"].items()
        for method, route in methods.items()
    }
