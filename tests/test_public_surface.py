"""Programs written against a release keep working: no public name, flag or key is lost or changed.

After adding to the surface, record it with `python -m tests.test_public_surface`, which only appends.
"""

import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

import prefect

import twinaudit
import twinaudit.flows
from twinaudit import cli
from twinaudit.spec.keys import Spec

RECORD = Path(__file__).with_name("public_surface.txt")


def arguments(label, function):
    yield label
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        how = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {place}"
        default = "required" if parameter.default is parameter.empty else f"default {parameter.default!r}"
        yield f"{label}: {parameter.name}, {how}, {default}"
    # One line for all, so that a new required argument is a change too.
    yield f"{label} requires: {' '.join(p.name for p in parameters if p.default is p.empty)}".rstrip()


def python_names():
    for thing in (getattr(twinaudit, name) for name in twinaudit.__all__):
        yield f"python {thing.__name__}"
        # These are made for the user, by `fit`, `load` or `audit`, so their constructors are ours.
        if thing.__name__ not in ("CausalModel", "MetricNet", "Report", "InputError"):
            yield from arguments(f"python {thing.__name__}", thing)
        for name in (name for name in vars(thing) if not name.startswith("_")):
            label, member = f"python {thing.__name__}.{name}", getattr(thing, name)
            yield from arguments(label, member) if inspect.isroutine(member) else [label]


def commands():
    for name in (name for name in cli.app if not name.startswith("-")):
        yield from arguments(f"command {name}", cli.app[name].default_command)
        for argument in cli.app[name].assemble_argument_collection():
            yield from (f"command {name} {flag}" for flag in argument.parameter.name)


def flows():
    for module in pkgutil.iter_modules(twinaudit.flows.__path__):
        for name, thing in vars(import_module(f"twinaudit.flows.{module.name}")).items():
            if isinstance(thing, prefect.Flow) and thing.fn.__module__.endswith(module.name):
                yield from arguments(f"flow {thing.fn.__module__}.{name}", thing.fn)


def spec_keys():
    schema = Spec.model_json_schema()

    def walk(path, node):
        node = {**schema["$defs"].get(node.get("$ref", "").rpartition("/")[2], {}), **node}
        yield from (f"spec {path} may be {choice}" for choice in node.get("enum", []))
        if "properties" in node:
            yield f"spec {path or 'itself'} requires: {' '.join(node.get('required', []))}".rstrip()
        for key, child in node.get("properties", {}).items():
            default = child.get("default")
            yield f"spec {path}.{key}" + f", default {default!r}" * isinstance(default, str | int | float)
            yield from walk(f"{path}.{key}", child)
        for child in [*node.get("anyOf", []), node.get("items"), node.get("additionalProperties")]:
            yield from walk(path, child) if isinstance(child, dict) else []

    return walk("", schema)


def surface():
    return list(dict.fromkeys([*python_names(), *commands(), *flows(), *spec_keys()]))


def still_holds(line, now):
    """What was required may have become optional."""
    label, found, required = line.partition(" requires:")
    if found:
        return any(
            n.startswith(label + found) and set(n.split(found)[1].split()) <= set(required.split())
            for n in now
        )
    if line.startswith("spec "):  # a key that had no default
        return any(n.startswith(f"{line}, default ") for n in now)
    return line.endswith(", required") and any(n.startswith(line.removesuffix("required")) for n in now)


def test_nothing_public_is_lost_or_changed():
    now = set(surface())
    assert [line for line in set(RECORD.read_text().splitlines()) - now if not still_holds(line, now)] == []


def test_everything_public_is_on_record():
    assert set(surface()) - set(RECORD.read_text().splitlines()) == set()


if __name__ == "__main__":
    recorded = RECORD.read_text().splitlines()
    RECORD.write_text("\n".join(dict.fromkeys([*recorded, *surface()])) + "\n")
