"""Turns files, folders, text, streams, dicts and models into objects that remember where they came from."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from karmadad.api.objects import Object
from karmadad.core.apply.secrets import MASK
from karmadad.kube.errors import one_line
from karmadad.kube.models import KubernetesModel, is_model, to_json
from karmadad.pusher.results import PushError
from karmadad.pusher.steps import with_generated_names
from karmadad.util.documents import MAX_BYTES, DocumentError, Lines, Location, load_documents
from karmadad.util.text import shown_path


@dataclass(frozen=True, slots=True)
class Kustomization:
    """A folder with a kustomization, as a source. `kubectl kustomize` builds it."""

    path: str | os.PathLike[str]

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise PushError([f"a Kustomization takes the path of a folder, not {type(self.path).__name__}"])


Source = str | bytes | os.PathLike[str] | IO[bytes] | IO[str] | Mapping[str, Any] | KubernetesModel | Kustomization
Sources = Source | Iterable[Source]

_SUFFIXES = (".yaml", ".yml", ".json")
_KUBECTL_PREAMBLE = re.compile(r'^([Ee]rror: |E[0-9]{4} .*?"command failed" err=)', re.MULTILINE)
# Where kustomize's errors quote a generator's values, a patch or a whole object, any of which may be a Secret's.
_KUSTOMIZE_QUOTES = re.compile(
    r"""(?<=literal\ sources\ ).*(?=,\ expected\ key=value)
      | (?<=literal\ sources\ ).*
      | (?<=line\ )\[[0-9 ]*\](?=\ has\ invalid)
      | (?<=invalid\ utf8\ bytes).*
      | (?<=with\ config:\ ).*`
      | (?<=\[patch:\ ).*"
      | map\[string\]interface\ \{\}\{.*\}(?=:)""",
    re.VERBOSE | re.DOTALL,
)
_KUSTOMIZE_TIMEOUT = 120.0  # it may have remote bases to clone


class File(NamedTuple):
    """The name and content of one input file."""

    name: str
    data: bytes
    named: bool = True  # given by itself, and not found in a folder


class Manifest(NamedTuple):
    """An object from the input, and where it stands in its file."""

    obj: Object
    lines: Lines
    line: int  # of its document
    within: Location = ()  # that document, if it is a list

    def where(self, *location: str | int) -> str:
        """The file and line of the object, or of a field in it."""
        return f"{self.lines.source}:{self.lines.find(self.line, (*self.within, *location))}"


def listed(sources: Any) -> list[Source]:
    is_one = isinstance(sources, str | bytes | bytearray | Mapping) or hasattr(sources, "read")
    return list(sources) if isinstance(sources, Iterable) and not is_one else [sources]


def read_files(sources: Iterable[Source]) -> list[File]:
    """A folder gives its YAML and JSON files at any depth, by name. A dict or a model is read as a JSON file."""
    try:
        return [file for number, source in enumerate(sources, 1) for file in _files(source, number)]
    except OSError as error:
        name = shown_path(error.filename or "the input")
        raise PushError([f"cannot read {name}: {error.strerror or error}"]) from None


def _files(source: Any, number: int) -> list[File]:
    if isinstance(source, Kustomization):
        return [_built(source)]
    if isinstance(source, bytes | bytearray) or (isinstance(source, str) and _is_text(source)):
        return [File(f"<text {number}>", _encoded(source))]
    if isinstance(source, str | os.PathLike):
        if "\0" in str(source):
            raise PushError([f"source {number} is a path with a NUL character"])
        return [_read(path, named=path == Path(source)) for path in _paths(Path(source))]
    try:
        if isinstance(source, Mapping) or is_model(source):
            return [File(f"<object {number}>", to_json(source))]
    except ValueError as error:
        raise PushError([f"<object {number}> {error}"]) from None
    try:
        if hasattr(source, "read") and isinstance(data := source.read(MAX_BYTES + 1), str | bytes):
            return [File(str(getattr(source, "name", "<stream>")), _encoded(data))]
    except ValueError as error:  # it is closed, or is not in its encoding
        raise PushError([f"cannot read source {number}: {error}"]) from None
    expected = "a path, YAML or JSON as text or bytes, an open file, a dict or a kubernetes-asyncio model"
    raise PushError([f"source {number} is of type {type(source).__name__}; give {expected}"])


def _built(source: Kustomization) -> File:
    name = f"<kustomize {shown_path(source.path)}>"
    # As an absolute path, it cannot pass for an option or for a URL.
    folder = Path(source.path).absolute()
    if not (os.fspath(source.path) and os.path.isdir(folder)):  # noqa: PTH112 - Path.is_dir raises for a long name
        raise PushError([f"{name}: there is no such folder"])
    if kubectl := shutil.which("kubectl"):
        command = [kubectl, "kustomize", str(folder)]
    elif kustomize := shutil.which("kustomize"):
        command = [kustomize, "build", str(folder)]
    else:
        raise PushError([f"{name}: neither kubectl nor kustomize is on the PATH"])
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_KUSTOMIZE_TIMEOUT, check=False
        )
    except subprocess.TimeoutExpired:
        raise PushError([f"{name}: it did not finish in {_KUSTOMIZE_TIMEOUT:g}s"]) from None
    if done.returncode:
        cause = one_line(_KUSTOMIZE_QUOTES.sub(MASK, _KUBECTL_PREAMBLE.sub("", done.stderr.decode(errors="replace"))))
        raise PushError([f"{name}: {cause or f'it exited with {done.returncode}'}"])
    return File(name, done.stdout)


def _is_text(source: str) -> bool:
    """YAML for an object has several lines or is in braces. Any other string is a path."""
    return "\n" in source or "\0" in source or (source.lstrip().startswith("{") and source.rstrip().endswith("}"))


def _encoded(data: str | bytes | bytearray) -> bytes:
    return data.encode(errors="surrogatepass") if isinstance(data, str) else bytes(data)


def _paths(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    # Hidden entries are .git, editors' leftovers, and the second copy of every file in a mounted ConfigMap.
    for child in sorted(each for each in path.iterdir() if not each.name.startswith(".")):
        if child.is_dir():
            if not (child.is_symlink() and path.resolve().is_relative_to(child.resolve())):
                yield from _paths(child)
        elif child.suffix.lower() in _SUFFIXES:
            yield child


def _read(path: Path, *, named: bool) -> File:
    with path.open("rb") as file:
        return File(str(path), file.read(MAX_BYTES + 1), named)


def parse(files: Iterable[File], *, pruning: bool = False, push: str = "") -> list[Manifest]:
    """Every object in the files, with an apiVersion, a kind and sound metadata. Only a `push` can generate names."""
    manifests: list[Manifest] = []
    problems: list[str] = []
    for file in files:
        lines, before = Lines(file.data, file.name), len(manifests)
        try:
            for document in load_documents(file.data, file.name):
                manifests += _flattened(Manifest(document.value, lines, document.line))
        except DocumentError as error:
            problems.append(str(error))
        else:
            if pruning and file.named and len(manifests) == before:
                problems.append(f"{file.name} holds no objects, so nothing is pruned; did what made it fail?")
    for each in manifests:
        problems += [f"{each.where(*location)}: {fault}" for location, fault in _faults(each.obj, bool(push))]
    if problems:
        raise PushError(problems)
    # An empty result is far more often a failed `helm template` than a wish to prune everything.
    if not manifests:
        raise PushError(["the input holds no objects"])
    named = with_generated_names((each.obj for each in manifests), push)
    return [each._replace(obj=obj) for each, obj in zip(manifests, named, strict=True)]


def _flattened(manifest: Manifest) -> Iterator[Manifest]:
    obj: Any = manifest.obj
    kind = obj.get("kind") if isinstance(obj, dict) else None
    is_list = isinstance(kind, str) and kind.endswith("List") and "items" in obj
    if not (is_list and isinstance(obj["items"], list | None)):
        yield manifest
        return
    # The items of a typed list, such as a DeploymentList, may leave out their own type.
    inherited = {} if kind == "List" else {"apiVersion": obj.get("apiVersion"), "kind": obj["kind"][: -len("List")]}
    for index, item in enumerate(obj["items"] or ()):
        whole = inherited | item if isinstance(item, dict) else item
        yield from _flattened(manifest._replace(obj=whole, within=(*manifest.within, "items", index)))


def _faults(obj: Any, generating: bool) -> Iterator[tuple[Location, str]]:
    if not isinstance(obj, dict):
        yield (), "expected a Kubernetes object, with apiVersion, kind and metadata"
    elif obj.get("kind") in ("Kustomization", "Component") and "kustomize" in str(obj.get("apiVersion")):
        yield (), "this is a kustomization; give its folder to -k instead"
    elif missing := [key for key in ("apiVersion", "kind") if not (obj.get(key) and isinstance(obj[key], str))]:
        yield (), f"the object has no {' and no '.join(missing)}"
    elif not isinstance(metadata := obj.get("metadata"), dict) or not _has_name(metadata, generating):
        yield ("metadata",), f"the {obj['kind']} has no metadata.name"
    else:
        texts: dict[Location, Any] = {(key,): metadata.get(key) for key in ("name", "generateName", "namespace")}
        for key in ("labels", "annotations"):
            if isinstance(values := metadata.get(key) or {}, dict):
                texts |= {(key, name): value for name, value in values.items()}
            else:
                yield ("metadata", key), f"metadata.{key} must be a map"
        for location, value in texts.items():
            if not isinstance(value, str | None):
                yield ("metadata", *location), f"metadata.{'.'.join(map(str, location))} must be text; put it in quotes"


def _has_name(metadata: Object, generating: bool) -> bool:
    return metadata.get("name") not in (None, "") or (generating and metadata.get("generateName") not in (None, ""))
