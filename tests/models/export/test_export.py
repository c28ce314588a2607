import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch

from fedsharc.core.hardware import Hardware
from fedsharc.detection.explanations import _gate_weights
from fedsharc.models.export.graph import Scorer
from fedsharc.models.folder import to_onnx
from fedsharc.models.neural.runtime import load_module
from fedsharc.server.training.network import new_network
from tests.federations import sites_of, surveyed
from tests.networks import random_network
from tests.tables import sensor_export


@pytest.mark.parametrize("features", [1, 2, 5, 8, 13])
def test_the_graph_is_the_network_at_any_length(features):
    network, values = random_network(features, 3, gain=2), np.random.default_rng(0).normal(size=(300, features))
    network = network.with_vector(network.vector() + 0.02)  # so that the biases count
    onnx.checker.check_model(graph := to_onnx(network), full_check=True)
    np.testing.assert_allclose(Scorer(graph)(values), network.probabilities(values, Hardware()), atol=2e-5)


@pytest.mark.parametrize("changes", [{}, {"tables": False}, {"encoding": "standard"}], ids=str)
def test_the_encoding_is_inside_with_its_categories_cuts_and_missing_values(changes):
    sites = sites_of(sensor_export(), label="verdict")
    _, survey, settings = surveyed(sites, **changes)
    network, values = new_network(survey, settings, survey.features), sites[0].values("train", survey.features)
    size = survey.features.index("size")
    values[:10, size], values[10:12, size] = survey.distribution.bins.cuts[size, :10], (-3e38, 3e38)
    values[20:26][np.eye(6, 3, dtype=bool)], values[30, survey.features.index("service")] = np.nan, 900
    expected = network.probabilities(values, Hardware())
    for missing in (np.nan, np.inf, -np.inf):
        np.testing.assert_allclose(
            Scorer(to_onnx(network))(np.where(np.isnan(values), missing, values)), expected, atol=2e-4
        )


def test_the_gate_weights_are_pytorchs():
    network, values, seen = random_network(20, 3), np.random.default_rng(0).normal(size=(9, 20)), []
    module = load_module(network, Hardware())
    with module.gate.register_forward_hook(lambda _, __, scores: seen.append(torch.sigmoid(scores)[:, :, 0])):
        network.probabilities(values, Hardware())
    np.testing.assert_allclose(
        _gate_weights(SimpleNamespace(graph=to_onnx(network)), values.astype(np.float32)), seen[0], atol=1e-5
    )


def test_the_file_runs_on_onnxruntime_alone(run, traffic, tmp_path):
    traffic.iloc[::50].drop(columns="Label").to_csv(tmp_path / "rows.csv", index=False)
    script = """
import csv, json, sys, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
features, classes = (json.loads(session.get_modelmeta().custom_metadata_map[key]) for key in ("features", "classes"))
rows = [[float(row[name]) for name in features] for row in csv.DictReader(open(sys.argv[2]))]
print(*(classes[best] for best in session.run(None, {"features": rows})[0].argmax(axis=1)))
"""
    command = [sys.executable, "-c", script, run.path / "model" / "model.onnx", tmp_path / "rows.csv"]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
    assert printed.split() == run.model.predict(traffic.iloc[::50]).tolist()
