"""The model folder: `model.json` describes the model, and `model.safetensors` holds its arrays."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.numpy

from fedsharc.shared.data.layout import Layout, Task
from fedsharc.shared.errors import InputError
from fedsharc.shared.models.model import Model
from fedsharc.shared.records import Record

FORMAT = 1
_DESCRIPTION, _ARRAYS = "model.json", "model.safetensors"


class Bundle(Record):
    model: Model
    layout: Layout
    task: Task
    synthetic: bool  # trained on the built-in synthetic traffic
    version: str  # of the fedsharc that wrote it


def write_bundle(bundle: Bundle, folder: Path) -> None:
    header, arrays = bundle.pack()
    packed = safetensors.numpy.save(arrays)
    folder.mkdir()
    (folder / _ARRAYS).write_bytes(packed)
    description = {"format": FORMAT, "sha256": _checksums(header, packed), "bundle": header}
    (folder / _DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n", encoding="utf-8")


def read_bundle(folder: Path) -> Bundle:
    if not (folder / _DESCRIPTION).is_file():
        remedy = f"Use {folder / 'model'}." if (folder / "model").is_dir() else "Name a run's 'model' folder."
        raise InputError(f"{folder}: is not a model folder, as it has no {_DESCRIPTION}. {remedy}")
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        if description["format"] != FORMAT:
            raise InputError(
                f"{folder}: has format {description['format']}, and this fedsharc reads {FORMAT}. Upgrade fedsharc."
            )
        packed = (folder / _ARRAYS).read_bytes()
        for name, checksum in _checksums(description["bundle"], packed).items():
            if description["sha256"][name] != checksum:
                raise ValueError(f"{name} fails its checksum: it was changed, or comes from another run")
        return Bundle.unpack(description["bundle"], safetensors.numpy.load(packed))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: is damaged ({error}). Copy the whole folder from its run again.") from error


def _checksums(header: dict[str, Any], packed: bytes) -> dict[str, str]:
    # Of the parsed description, so that a copy with other line endings still loads.
    contents = {_DESCRIPTION: json.dumps(header, sort_keys=True).encode(), _ARRAYS: packed}
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
