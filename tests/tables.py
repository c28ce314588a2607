"""Small tables for tests, and short ways to read them."""

import numpy as np
import pandas as pd

from fedsharc.core.progress import Progress
from fedsharc.detection import predictions
from fedsharc.detection.predictions import open_traffic
from fedsharc.server.configuration import resolve_settings
from fedsharc.simulations.inputs import inspect_inputs, read_inputs


def read(*paths, **changes):
    return read_inputs(resolve_settings({"data": list(map(str, paths))} | changes))


def inspected(*paths, **changes):
    return inspect_inputs({"data": list(map(str, paths))} | changes, Progress())


def contents(dataset):
    """Equal for datasets with the same rows and labels in the same order."""
    known = dataset.labels >= 0
    return dataset.hashes[known].tolist(), np.array(dataset.layout.label_names)[dataset.labels[known]].tolist()


def sensor_export(rows=900, seed=0):
    """A table of no known layout, in which `service` and `size` each tell one attack."""
    rng = np.random.default_rng(seed)
    verdict = rng.choice(["normal", "scan", "flood"], rows)
    usual = rng.choice(["http", "dns", "ntp", "mqtt", "ssh"], rows, p=[0.3, 0.3, 0.2, 0.18, 0.02])
    return pd.DataFrame(
        {
            "service": np.where(
                (verdict == "scan") & (rng.random(rows) < 0.95), rng.choice(["ssh", "telnet"], rows), usual
            ),
            "size": rng.normal(100 + 40 * (verdict == "flood"), 10).round(2),
            "noise": rng.random(rows).round(4),
            "verdict": verdict,
        }
    )


def detect(model, source, out):
    return predictions.detect(model, open_traffic(model, source), out)
