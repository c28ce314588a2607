import json
import shutil

import pytest

from fedsharc.core.errors import InputError
from fedsharc.models.folder import read_bundle, write_bundle
from fedsharc.shared.run_config import new_run_id


@pytest.fixture
def folder(run, tmp_path):
    return shutil.copytree(run.path / "model", tmp_path / "model")


def edit_description(folder, edit):
    description = json.loads((folder / "model.json").read_text())
    edit(description)
    (folder / "model.json").write_text(json.dumps(description))


def test_a_bundle_survives_the_round_trip_and_windows_line_endings(folder, tmp_path):
    bundle = read_bundle(folder)
    write_bundle(bundle, tmp_path / "again", new_run_id())
    description = tmp_path / "again" / "model.json"
    description.write_bytes(description.read_bytes().replace(b"\n", b"\r\n"))
    assert read_bundle(tmp_path / "again").fingerprint() == bundle.fingerprint()


def test_arrays_from_another_run_fail_to_load(folder, tmp_path):
    bundle = read_bundle(folder)
    write_bundle(
        bundle.replace(model=bundle.model.with_vector(bundle.model.vector() + 1)), tmp_path / "other", new_run_id()
    )
    shutil.copy(tmp_path / "other" / "model.safetensors", folder)
    with pytest.raises(InputError, match=r"model\.safetensors fails its checksum"):
        read_bundle(folder)


def test_reordered_features_fail_to_load(folder):
    edit_description(folder, lambda description: description["bundle"]["model"]["features"].reverse())
    with pytest.raises(InputError, match=r"model\.json fails its checksum"):
        read_bundle(folder)


def test_a_later_format_asks_for_an_upgrade(folder):
    edit_description(folder, lambda description: description.update(format=2))
    with pytest.raises(InputError, match="Upgrade fedsharc"):
        read_bundle(folder)


def test_the_run_folder_is_pointed_to_its_model(run):
    with pytest.raises(InputError, match=r"Use .*model\."):
        read_bundle(run.path)
