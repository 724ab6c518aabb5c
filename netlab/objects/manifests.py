"""From paths to checked objects that remember where they came from."""

import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from netlab.errors import Denied, FieldPath, Invalid, NetlabError
from netlab.objects import core, defaults, dumps, kinds, origin, pods, shapes, sources, support, validation, yamlfile
from netlab.objects.core import Obj
from netlab.objects.findings import Findings

_MOST_ERRORS_SHOWN = 20


@dataclass(frozen=True)
class Document:
    obj: Any
    file: str
    tree: yamlfile.Tree
    root: FieldPath = ()  # its place in the tree, if it is an item of a list

    def line(self, path: FieldPath = ()) -> int:
        path = self.root + path
        while path not in self.tree.lines:
            path = path[:-1]
        return self.tree.lines[path]

    def describe(self, problem: Invalid) -> str:
        try:
            subject = f"{core.title(self.obj)}: " if self.obj["kind"] else ""
        except (AttributeError, KeyError, TypeError):
            subject = ""
        # A problem with code starts with its line in that code.
        within = self.root + problem.path in self.tree.blocks and re.match(r"line (\d+): ", problem.message)
        text = f"{self.file}:{self.line(problem.path) + (int(within[1]) if within else 0)}: {subject}{problem}"
        lines = text.split("\n") if isinstance(problem, Denied) else [text]  # a line for each violation
        return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)


@dataclass
class Manifests:
    documents: list[Document] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    without_effect: Counter[str] = field(default_factory=Counter)

    @property
    def objects(self) -> list[Obj]:
        return [document.obj for document in self.documents]

    def topology(self) -> Obj | None:
        return next((obj for obj in self.objects if kinds.of(obj) is kinds.TOPOLOGY), None)


def load(paths: Iterable[str], namespace: str | None = None, *, ignore_unsupported: bool = False) -> Manifests:
    return parse(
        (file for path in paths for file in sources.read(path)), namespace, ignore_unsupported=ignore_unsupported
    )


def parse(
    files: Iterable[tuple[str, bytes]], namespace: str | None = None, *, ignore_unsupported: bool = False
) -> Manifests:
    """Raises one error that lists everything wrong."""
    result = Manifests()
    errors: list[str] = []
    alike: dict[tuple[FieldPath, str], list[str]] = defaultdict(list)
    by_name: dict[tuple[str, str, str], Document] = {}
    for document in _documents(files, result.warnings, errors):
        findings = Findings()
        try:
            document = _checked(document, namespace, findings, result.without_effect)
        except support.Unenforced as refusal:
            if ignore_unsupported:
                findings.warn(refusal.path, f"{refusal.message}; ignored")
            else:
                findings.error(refusal.path, f"{refusal.message}; --ignore-unsupported goes on without it")
            document = replace(document, obj=None)
        except Invalid as error:
            findings.errors.append(error)
        errors += map(document.describe, findings.errors)
        for warning in findings.warnings:
            alike[warning.path[-1:], warning.message].append(document.describe(warning))
        if findings.errors or document.obj is None:
            continue
        kind = kinds.of(document.obj)
        key = (kind.name, "", "") if kind is kinds.TOPOLOGY else (kind.id, *core.key(document.obj))
        if earlier := by_name.get(key):
            note = f"replaces the one at {earlier.file}:{earlier.line()}"
            result.warnings.append(document.describe(Invalid((), note)))
        by_name[key] = document
    if errors:
        more = len(errors) - _MOST_ERRORS_SHOWN
        raise NetlabError("\n".join(errors[:_MOST_ERRORS_SHOWN] + ([f"and {more} more"] if more > 0 else [])))
    for texts in alike.values():
        result.warnings += texts if len(texts) <= 3 else [f"{texts[0]} (and {len(texts) - 1} more like it)"]
    present = set(by_name)
    for document in sorted(by_name.values(), key=lambda one: kinds.rank(one.obj)):
        result.documents.append(replace(document, obj=dumps.settle_owners(document.obj, present)))
    return result


def _documents(files: Iterable[tuple[str, bytes]], warnings: list[str], errors: list[str]) -> Iterator[Document]:
    for name, data in files:
        if os.path.basename(name).lower().startswith("kustomization."):
            warnings.append(f"{name}: not applied; to use it, run: kubectl kustomize DIR | netlab up -")
            continue
        try:
            trees = yamlfile.read(data, name)
        except NetlabError as error:
            errors.append(str(error))
            continue
        for tree in trees:
            document = Document(tree.value, name, tree)
            for path in tree.repeated:
                if len(path) == 1:
                    errors.append(document.describe(Invalid(path, "is given twice; is a --- line missing above?")))
                    break
                warnings.append(document.describe(Invalid(path, "is given twice; the later one counts")))
            else:
                yield from _unwrap(document)


def _unwrap(document: Document) -> Iterator[Document]:
    value = document.obj
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from _unwrap(replace(document, obj=item, root=(*document.root, at)))
    elif (
        isinstance(value, dict)
        and str(value.get("kind")).endswith("List")
        and isinstance(value.get("items", 0), list | None)
    ):
        implied = {"apiVersion": value.get("apiVersion"), "kind": value["kind"].removesuffix("List")}
        for at, item in enumerate(value["items"] or ()):
            item = implied | item if isinstance(item, dict) and implied["kind"] else item
            yield from _unwrap(replace(document, obj=item, root=(*document.root, "items", at)))
    elif value not in (None, {}):
        yield document


def _checked(document: Document, namespace: str | None, findings: Findings, without_effect: Counter[str]) -> Document:
    """With its object cleaned and checked, or with none if it is skipped."""
    obj = document.obj
    if not isinstance(obj, dict):
        raise Invalid((), "is not a Kubernetes object: it needs apiVersion, kind and metadata")
    for required in ("apiVersion", "kind"):
        if not isinstance(obj.get(required), str):
            near = [
                name for name in obj if name.lower() == required.lower() != name or name != required == name.strip()
            ]
            raise Invalid((required,), "is required" + (f"; {near[0]!r} is not it" if near else ", as text"))
    kind = support.classify(obj["apiVersion"], obj["kind"])
    if kind is None or kind.inert:
        without_effect[obj["kind"]] += 1
    named = isinstance(obj.get("metadata"), dict) and "name" in obj["metadata"]
    if kind is None or (kind.custom and kind.inert and not named):  # such as the settings of some tool
        return replace(document, obj=None)

    if kind is kinds.POD and isinstance(obj.get("status"), dict) and pods.has_finished(obj):
        without_effect["finished Pod"] += 1
        return replace(document, obj=None)
    metadata = obj.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise Invalid(("metadata",), "must be a mapping")
    obj = dumps.strip({**obj, "apiVersion": kind.api_version, "metadata": metadata})
    obj = shapes.conform(kind, obj, findings)
    if findings.errors:
        return document
    _name(obj["metadata"], kind, document, namespace)
    if dumps.is_derived(obj):
        return replace(document, obj=None)
    if kind is kinds.JOB and not obj.get("spec", {}).get("manualSelector"):
        obj.get("spec", {}).pop("selector", None)
    validation.check(defaults.apply(obj), findings)
    return replace(document, obj=origin.record(obj, document.file, document.line) if kind in kinds.POLICIES else obj)


def _name(metadata: Obj, kind: kinds.Kind, document: Document, namespace: str | None) -> None:
    if "name" not in metadata and "generateName" in metadata:
        # The same each time, so that applying the file again does not make a second one.
        metadata["name"] = f"{metadata['generateName']}{zlib.crc32(repr(document.obj).encode()):08x}"[:-3]
    metadata.setdefault("name", "default" if kind is kinds.TOPOLOGY else "")
    given = metadata.pop("namespace", None)
    if kind.namespaced:
        if given and namespace and given != namespace:
            raise Invalid(("metadata", "namespace"), f"is {given!r}, but the command asks for {namespace!r}")
        metadata["namespace"] = given or namespace or "default"
