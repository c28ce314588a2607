"""Stores what a release writes, from synthetic rows. Run it from a checkout of that release:

PYTHONPATH=. python record.py VERSION.tar.xz

Keys are replaced by placeholders, and paths are made relative.
"""

import re
import shutil
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import fedsharc
from fedsharc.client.real_site import RealSite
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.simulations.site_files import split_into_files
from fedsharc.simulations.synthetic import synthetic_traffic
from tests.real_sites import Sites
from tests.server.federation.test_resuming import Interrupt

LAYOUT = """\
label_column = "label"
columns = ["rate", "size", "gap", "service"]
categorical.service = ["web", "dns", "ssh"]
benign = "normal"
labels = {normal = ["normal"], scan = ["scan"], flood = ["flood"]}
"""
SMALL = {"sites": 3, "top_k": 0, "device": "cpu", "precision": "float32"}
NETWORK = SMALL | {"rounds": 4, "warm_start_steps": 80, "direct_path": False, "refit_steps": 1}
PRIVATE = SMALL | {"rounds": 30, "epsilon": 8, "direct_path": False}


def synthetic_rows(rows=4000):
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=rows)
    values = np.exp(rng.normal(size=(rows, 3)) + 4 * np.eye(3)[kinds]).round(2).astype("float32")
    services = np.array(["web", "dns", "ssh"])[(kinds + (rng.random(rows) < 0.3)) % 3]
    labels = np.array(["normal", "scan", "flood"])[kinds]
    return pd.DataFrame(values, columns=["rate", "size", "gap"]).assign(service=services, label=labels)


def stop():
    raise KeyboardInterrupt


def record_simulations(home):
    given = {"data": home / "rows.parquet", "layout": str(home / "layout.toml")}
    for name, settings in {"network": NETWORK, "boosting": SMALL | {"model": "boosting", "rounds": 4}}.items():
        run = fedsharc.simulate(out=home / name, **given, **settings)
        np.save(home / f"{name}-probabilities.npy", run.model.predict_proba(pd.read_parquet(given["data"])[:200]))
    for name, settings, exchanges in (("unfinished", NETWORK, 19), ("unfinished-private", PRIVATE, 7)):
        with suppress(KeyboardInterrupt):
            fedsharc.simulate(out=home / name, progress=Interrupt(exchanges), **given, **settings)


def record_deployment(home):
    """Three masked sites, after a finished run and in the middle of a private one."""
    with TemporaryDirectory() as scratch:
        synthetic_traffic(0.1).to_parquet(Path(scratch) / "unused.parquet")
        sites = Sites(Path(scratch) / "unused.parquet", Path(scratch), masking=True)
    layout = str(home / "layout.toml")
    split_into_files({"data": str(home / "rows.parquet"), "layout": layout, "sites": 3}, None, home / "site-rows")
    sites.home, coordinator = home, CoordinatorFolder.create(home / "coordinator", "127.0.0.1:8443")
    for name in sites.enrolled:
        train, test = ([home / "site-rows" / part / f"{name}.parquet"] for part in ("train", "test"))
        invited = coordinator.invitation_file, coordinator.fingerprint
        site = SiteFolder.create(home / name, name, *invited, train, test, layout)
        coordinator.enrol(site.request_file, site.fingerprint)
        sites.sites[name] = RealSite(name, site.files, site.path, site.key)
    sites.train(out="delivered", **SMALL | {"model": "boosting", "rounds": 2})
    shutil.rmtree(home / "delivered")
    sites.events = {7: stop}
    with suppress(KeyboardInterrupt):
        sites.train(out="unfinished-deployment", **PRIVATE)


def scrub(home):
    for pattern in ("*.key", "*lock", "report.html", "partition.parquet", "sent.jsonl", "seeds.safetensors"):
        for file in home.rglob(pattern):
            file.unlink()
    for file in home.rglob("*.toml"):
        text = file.read_text().replace(str(home), "..")
        text = re.sub(r"-----BEGIN (PUBLIC KEY|CERTIFICATE)-----.*?-----END \1-----\\?n?", r"<\1>", text, flags=re.S)
        file.write_text(re.sub(r"([0-9a-f]{4}-){7}[0-9a-f]{4}", "<FINGERPRINT>", text))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "x:xz") as archive:
        synthetic_rows().to_parquet((folder := Path(scratch)) / "rows.parquet")
        (folder / "layout.toml").write_text(LAYOUT)
        record_simulations(folder)
        record_deployment(folder)
        scrub(folder)
        archive.add(folder, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))
