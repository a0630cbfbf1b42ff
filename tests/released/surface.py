"""Prints the public surface of the karmadad in a source tree: `python surface.py TREE`.

The output maps the path of each name, flag, key, field, route and metric to the facts that callers rely on. It runs
against old releases too, so it imports only what karmadad exports, and the command line's root.
"""

import asyncio
import dataclasses
import dis
import enum
import gc
import inspect
import itertools
import json
import socket
import sys
import tempfile
import types
import typing
from pathlib import Path

import aiohttp
import click
import msgspec
import yaml
from prometheus_client.metrics import MetricWrapperBase

import karmadad
from karmadad.cli import cli

EXPORTS = {name: getattr(karmadad, name) for name in karmadad.__all__}
PROTOCOLS = ("__aenter__", "__aexit__", "__enter__", "__exit__", "__call__", "__iter__", "__aiter__", "__len__")
SCHEMA_CHILDREN = ("properties", "items", "additionalProperties")


def exports():
    for name, value in EXPORTS.items():
        path = f"python/{name}"
        if inspect.isclass(value):
            yield from _class(path, value)
        elif callable(value):
            yield from _function(path, value)
        else:
            yield path, {}


def _class(path, cls):
    bases = [base.__name__ for base in cls.__mro__[1:-1] if base in EXPORTS.values() or base.__module__ == "builtins"]
    yield path, {"bases": sorted(bases)}
    own = [base for base in cls.__mro__ if _is_ours(base)]
    constructors = [vars(base)["__init__"] for base in own if "__init__" in vars(base)]
    if constructors or not issubclass(cls, BaseException):
        yield from _parameters(path, cls)
    names = {name for base in own for name in vars(base)}
    names |= {step.argval for each in constructors for step in dis.Bytecode(each) if step.opname == "STORE_ATTR"}
    for name in sorted(names):
        if name in PROTOCOLS or not name.startswith("_"):
            member = getattr(cls, name, None)
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield from _function(f"{path}.{name}", member)
            else:
                yield f"{path}.{name}", {"call": "attribute"}


def _function(path, function):
    yield path, {"call": "async" if inspect.iscoroutinefunction(function) else "plain"}
    if not path.endswith("__"):  # Python calls those, by position
        yield from _parameters(path, function)


def _parameters(path, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    hints = typing.get_type_hints(function.__init__ if inspect.isclass(function) else function, localns=EXPORTS)
    if inspect.isclass(function):
        hints = typing.get_type_hints(function) | hints
    for position, each in enumerate(parameters):
        facts = {"types": _types(hints.get(each.name, typing.Any))}
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path}/{'*' if each.kind == each.VAR_POSITIONAL else '**'}", facts
            continue
        if each.kind != each.KEYWORD_ONLY:
            facts["position"] = position
        yield (
            f"{path}/{each.name}",
            facts | ({"required": True} if each.default is each.empty else _default(each.default)),
        )


def _types(hint):
    """The alternatives of a type, by their outermost names. A class that is not exported may be renamed."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return sorted({name for argument in arguments for name in _types(argument)})
    if origin is typing.Annotated:
        return _types(arguments[0])
    if origin is typing.Literal:
        return sorted(map(repr, arguments))
    outer = origin or hint
    return ["internal" if _is_ours(outer) and outer not in EXPORTS.values() else outer.__name__]


def _default(value):
    if isinstance(value, enum.Enum):  # of click's marks for "unset"
        return {}
    return {"default": value} if value is None or isinstance(value, str | int | float) else {}


def _is_ours(value):
    return value.__module__.partition(".")[0] == "karmadad"


def commands(command=cli, path="cli"):
    yield path, {}
    context = click.Context(command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        facts = {"required": True} if each.required else _default(each.default)
        if isinstance(each.type, click.Choice):
            facts["enum"] = sorted(each.type.choices)
        if each.multiple or each.nargs == -1:
            facts["repeats"] = True
        if each.envvar:
            facts["variable"] = each.envvar
        if each in arguments:
            yield f"{path}/argument {arguments.index(each) + 1}", facts
        else:
            for flag in (*each.opts, *each.secondary_opts):
                yield f"{path}/{flag}", facts | {"takesValue": not each.is_flag}
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path}/{name}")


def config_keys(struct=karmadad.Config, path="config"):
    yield path, {}
    for field in msgspec.structs.fields(struct):
        key = f"{path}/{field.encode_name}"
        for section in _structs_in(field.type):
            yield from config_keys(section, key)
        facts = {"attribute": field.name, "types": _types(field.type)}
        yield key, facts | ({"required": True} if field.required else _default(field.default))


def _structs_in(hint):
    if inspect.isclass(hint) and issubclass(hint, msgspec.Struct):
        yield hint
    for argument in typing.get_args(hint):
        yield from _structs_in(argument)


def feature_gates():
    for name, enabled in dataclasses.asdict(karmadad.Config().gates).items():
        gate = name.title().replace("_", "")
        karmadad.Config(feature_gates={gate: False})  # it raises unless that is the gate's name
        yield f"config/featureGates/{gate}", {"default": enabled}


def crds(tree):
    for file in sorted((tree / "config/crds").glob("*.yaml")):
        for obj in yaml.load_all(file.read_text(), yaml.CSafeLoader):
            if obj["kind"] == "CustomResourceDefinition":
                spec, path = obj["spec"], f"crd/{obj['metadata']['name']}"
                yield path, {"scope": spec["scope"], **spec["names"]}
                for version in filter(lambda version: version["served"], spec["versions"]):
                    columns = [column["name"] for column in version.get("additionalPrinterColumns", [])]
                    facts = {"columns": columns, "subresources": sorted(version.get("subresources", {}))}
                    yield f"{path}/{version['name']}", facts
                    yield from _schema(f"{path}/{version['name']}/object", version["schema"]["openAPIV3Schema"])


def _schema(path, schema, required=False):
    facts = {key: value for key, value in schema.items() if key not in (*SCHEMA_CHILDREN, "description", "required")}
    if rules := facts.pop("x-kubernetes-validations", None):
        facts["rules"] = [each["rule"] for each in rules]
    yield path, facts | ({"required": True} if required else {})
    for name, child in schema.get("properties", {}).items():
        yield from _schema(f"{path}/{name}", child, name in schema.get("required", ()))
    for key, name in (("items", "[]"), ("additionalProperties", "*")):
        if isinstance(schema.get(key), dict):
            yield from _schema(f"{path}/{name}", schema[key])


async def routes_and_metrics(directory):
    """Those of a daemon that waits for its host, which is a port of ours where nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        kubeconfig = {
            "clusters": [{"name": "host", "cluster": {"server": f"https://127.0.0.1:{closed.getsockname()[1]}"}}],
            "users": [{"name": "host", "user": {"token": "none"}}],
            "contexts": [{"name": "host", "context": {"cluster": "host", "user": "host"}}],
            "current-context": "host",
        }
        (directory / "host").write_text(json.dumps(kubeconfig))
        daemon = karmadad.Daemon(
            karmadad.Config(host=karmadad.Host(kubeconfig=directory / "host"), listen="127.0.0.1:0")
        )

        async def run():
            async with daemon:
                pass

        async with asyncio.TaskGroup() as tasks, aiohttp.ClientSession() as session:
            running = tasks.create_task(run())
            while not daemon.address:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            async with session.get(f"http://{daemon.address}/metrics") as reply:
                found = list(_metrics(await reply.text()))
            found += [each async for each in _routes(session, daemon.address)]
            running.cancel()
        return found


async def _routes(session, address):
    for method, path in itertools.product(("GET", "HEAD"), ("/healthz", "/metrics", "/readyz")):
        async with session.request(method, f"http://{address}{path}") as reply:
            if reply.status not in (404, 405):
                yield f"route/{method} {path}", {}


def _metrics(page):
    # A metric with no sample yet does not show its labels on the page.
    labels = {each.describe()[0].name: sorted(each._labelnames) for each in _instances(MetricWrapperBase)}
    for line in page.splitlines():
        if line.startswith("# TYPE ") and not line.startswith("# TYPE process_"):  # those depend on the system
            name, kind = line.split()[2:]
            yield f"metric/{name}", {"type": kind, "labels": labels.get(name, labels.get(name.removesuffix("_total")))}


def _instances(cls):
    """Found among all objects, so that it does not matter which module makes them."""
    return [each for each in gc.get_objects() if issubclass(type(each), cls)]


def main(tree):
    assert Path(karmadad.__file__).is_relative_to(tree), f"karmadad was imported from {karmadad.__file__}"
    with tempfile.TemporaryDirectory() as directory:
        served = asyncio.run(routes_and_metrics(Path(directory)))
    json.dump(dict([*exports(), *commands(), *config_keys(), *feature_gates(), *crds(tree), *served]), sys.stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
