"""Small federations for tests: the real ClientApp behind the in-process Grid."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np

from fedsharc.client.app import build_client_app, simulated
from fedsharc.client.site import Site
from fedsharc.core.hardware import Hardware
from fedsharc.core.progress import Progress
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.row_hashes import hash_rows
from fedsharc.data.split import Rows, Split, assign_parts
from fedsharc.server.app import GridTransport
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.survey import take_survey
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.local_engine import LocalGrid
from fedsharc.simulations.population import populate

QUICK = {"sites": 2, "rounds": 4, "warm_start_steps": 40, "batch_size": 64, "top_k": 8, "device": "cpu"}
BOOSTING = {"sites": 2, "rounds": 6, "model": "boosting", "top_k": 8, "device": "cpu"}
PLAIN = QUICK | {"strategy": "fedavg", "warm_start_steps": 0}
CLASSES = ("Benign", "B", "C", "D", "E", "F", "G", "H")

_pool = ThreadPoolExecutor(2)


def federate(sites, tamper=None):
    """`tamper(site index, arrays)` may change a reply on its way back."""
    respond = simulated(lambda context: sites[context.node_config["partition-id"]])

    def deliver(kind, envelope, context):
        reply = respond(kind, envelope, context)
        if tamper:
            tamper(context.node_config["partition-id"], reply.arrays)
        return reply

    return Federation(
        GridTransport(LocalGrid(build_client_app(deliver), len(sites), _pool), len(sites), Event()), Progress()
    )


def surveyed(sites, tamper=None, base=QUICK, **changes):
    """A federation, its survey and its settings."""
    settings, federation = resolve_settings(base | changes), federate(sites, tamper)
    return federation, take_survey(federation, settings), settings


def sites_of(frame, **changes):
    settings = resolve_settings(QUICK | {"data": "frame", "precision": "float32"} | changes)
    return populate(assign(settings, frame), settings).open_sites(settings)


def rows_of(values, labels):
    values = np.asarray(values, np.float32)
    return Rows(values, np.asarray(labels), hash_rows(dict(zip(column_names(values.shape[1]), values.T, strict=True))))


def site_of(name, values, labels, classes=3):
    rows = rows_of(values, labels)
    parts = assign_parts(rows.hashes, seed=0)
    split = Split(*(rows.take(parts == part) for part in range(3)))
    layout = Layout(label_column="label", benign="Benign")
    return Site(name, layout, column_names(rows.values.shape[1]), CLASSES[:classes], split, Hardware())


def column_names(count):
    return tuple(f"x{index}" for index in range(count))


def planted(labels, columns, seed=0):
    """Noise, in which column c is raised for the rows of class c > 0."""
    labels = np.asarray(labels)
    values = np.random.default_rng(seed).normal(size=(len(labels), columns))
    values[labels > 0, labels[labels > 0]] += 5
    return values
