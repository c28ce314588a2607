"""The model folder: `model.json` describes it, `model.safetensors` holds its arrays, and `model.onnx` runs it."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import safetensors.numpy

from fedsharc.core.errors import InputError
from fedsharc.core.records import Record
from fedsharc.data.layouts.layout import Layout, Task
from fedsharc.models.export.graph import Graph
from fedsharc.models.profile import Profile
from fedsharc.models.spec import MODELS, AnyModel, Model

FORMAT = 1
RUN_ID = r"\d{8}-\d{6}-[0-9a-f]{8}"
_DESCRIPTION, _ARRAYS, GRAPH = "model.json", "model.safetensors", "model.onnx"


class Bundle(Record):
    model: AnyModel
    profile: Profile
    layout: Layout
    task: Task
    synthetic: bool  # trained on the built-in synthetic traffic
    version: str  # of the fedsharc that wrote it


class Provenance(Record):
    """Beside the bundle, which is the same for two runs with the same result."""

    name: str  # for alerts, and for its folder at a site
    run: str | None  # unknown in a run folder of 0.1
    date: str | None  # when the run began, in ISO 8601


def write_bundle(bundle: Bundle, folder: Path, run: str) -> None:
    header, arrays = bundle.pack()
    files = {
        _ARRAYS: safetensors.numpy.save(arrays),
        GRAPH: to_onnx(bundle.model, bundle.layout.categorical, is_sorted=True),
    }
    folder.mkdir()
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    description: dict[str, Any] = {"format": FORMAT, "run": run, "date": _date_of(run), "bundle": header}
    description["sha256"] = _checksums(description, files)
    (folder / _DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n", encoding="utf-8")


def name_of(bundle: Bundle, run: str) -> str:
    """As its folder's `Provenance` will have it."""
    return f"{run}-{hashlib.sha256(safetensors.numpy.save(bundle.pack()[1])).hexdigest()[:8]}"


def read_bundle(folder: Path) -> Bundle:
    if not (folder / _DESCRIPTION).is_file():
        remedy = f"Use {folder / 'model'}." if (folder / "model").is_dir() else "Name a run's 'model' folder."
        raise InputError(f"{folder}: is not a model folder, as it has no {_DESCRIPTION}. {remedy}")
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        if (found := description["format"]) != FORMAT:
            raise InputError(f"{folder}: has format {found}, and this fedsharc reads {FORMAT}. Upgrade fedsharc.")
        files = {name: (folder / name).read_bytes() for name in (_ARRAYS, GRAPH)}
        for name, checksum in _checksums(description, files).items():
            if description["sha256"][name] != checksum:
                raise ValueError(f"{name} fails its checksum: it was changed, or comes from another run")
        if (kind := description["bundle"]["model"]["kind"]) not in MODELS.names:
            raise InputError(f"{folder}: holds a model of the kind {kind}. Install the fedsharc that trained it.")
        return Bundle.unpack(description["bundle"], safetensors.numpy.load(files[_ARRAYS]))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: is damaged ({error}). Copy the whole folder from its run again.") from error


def read_provenance(folder: Path) -> Provenance:
    """Of a folder that `read_bundle` accepts."""
    description = json.loads((folder / _DESCRIPTION).read_bytes())
    digest = description["sha256"][_ARRAYS][:8]
    if run := description.get("run"):
        return Provenance(name=f"{run}-{digest}", run=run, date=description["date"])
    # Sites of 0.1 kept the run in the folder's name only.
    if named := re.fullmatch(rf"({RUN_ID})-[0-9a-f]{{8}}", folder.resolve().name):
        return Provenance(name=named[0], run=named[1], date=_date_of(named[1]))
    return Provenance(name=digest, run=None, date=None)


def _date_of(run: str) -> str:
    return datetime.strptime(run[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC).isoformat()


def _checksums(description: dict[str, Any], files: dict[str, bytes]) -> dict[str, str]:
    # Of the parsed description, so that a copy with other line endings still loads.
    contents = {_DESCRIPTION: json.dumps(description["bundle"], sort_keys=True).encode()} | files
    contents |= {key: str(description[key]).encode() for key in ("run", "date") if key in description}
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def to_onnx(model: Model, categorical: Mapping[str, Sequence[str]] | None = None, is_sorted: bool = False) -> bytes:
    """Its metadata names the features, the classes and the listed values of the `categorical` features.

    With `is_sorted`, the classes come in the order of their names, which scikit-learn's metrics take for granted.
    """
    classes = sorted(model.classes) if is_sorted else model.classes
    listed = {name: values for name, values in (categorical or {}).items() if name in model.features}
    described = {"features": model.features, "classes": classes, "categorical": listed}
    graph = Graph()
    probabilities = graph.add("Gather", model.export(graph), [model.classes.index(name) for name in classes], axis=1)
    metadata = {key: json.dumps(value) for key, value in described.items()}
    return graph.finish(probabilities, len(model.features), len(model.classes), metadata)
