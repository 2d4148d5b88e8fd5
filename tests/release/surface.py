"""Everything that a program may be written against, a line each."""

import dataclasses
import inspect

import stream_bayes
from docs.reference import SECTIONS, report_fields, routes
from stream_bayes.cli.app import app
from stream_bayes.models import KINDS
from stream_bayes.outputs.metrics import COMMON
from stream_bayes.river import NaiveBayes


def surface():
    return sorted({*_python(), *_commands(), *_config(), *_reports(), *_routes()})


def _python():
    classes = {name: getattr(stream_bayes, name) for name in stream_bayes.__all__}
    for name, kind in (classes | {"river.NaiveBayes": NaiveBayes}).items():
        yield f"python {name}"
        yield from (f"python {name}.{field}" for field in getattr(kind, "__struct_fields__", ()))
        for method, function in inspect.getmembers(kind, inspect.isfunction):
            is_ours = function.__module__.startswith("stream_bayes")
            if is_ours and (method == "__init__" or not method.startswith("_")):
                for place, argument in enumerate(inspect.signature(function).parameters.values()):
                    by_place = "" if argument.kind is argument.KEYWORD_ONLY else f" #{place}"
                    yield f"python {name}.{method}({argument.name}{by_place})"


def _commands():
    for command in (name for name in app if not name.startswith("-")):
        yield f"command {command}"
        for argument in app[command].assemble_argument_collection():
            if not argument.children:
                yield f"command {command} {argument.name}"


def _config():
    for section, settings in SECTIONS.items():
        yield from (f"config {section}.{field.name}" for field in dataclasses.fields(settings))


def _reports():
    yield from (f"metric {name}" for name in COMMON)
    for model in KINDS.values():
        for path, _, metric in report_fields(model._report_type, model._kind):
            yield f"report {model._kind} {path}"
            if metric and not metric.startswith("label"):
                yield f"metric {metric}"


def _routes():
    return (f"route {route}" for route, _ in routes())


if __name__ == "__main__":
    print(*surface(), sep="\n")
