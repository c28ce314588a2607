import gc
import os
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

import fedsharc
from fedsharc.reports import figures
from fedsharc.server import run_folder
from fedsharc.simulations.synthetic import synthetic_traffic
from tests.federations import QUICK
from tests.traffic import capture_of, ordinary

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """No test touches the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FEDSHARC_CACHE", str(folder))
    return folder / "parsed-tables"


@pytest.fixture(autouse=True)
def unrendered_plots(request, monkeypatch):
    """Rendering a report's plots takes as long as a small run, and the tests of the protocol never look at them."""
    folder = request.path.relative_to(Path(__file__).parent).parts[0]
    if folder in ("server", "client", "strategies", "released", "own_code", "models", "packets"):
        monkeypatch.setattr(figures, "_in_any_script", lambda *_: None)
    elif folder == "simulations" and request.path.stem != "test_from_python":
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        monkeypatch.setattr(figures, "_laid_out", lambda figure: figure)


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """The collector would walk all of PyTorch and Flower again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def unsaved_figures():
    """A run's figure files take longer still, so only the test of them asks for `saved_figures`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_folder, "figures_saved", lambda *_: nullcontext())
        yield


@pytest.fixture
def saved_figures(monkeypatch):
    monkeypatch.setattr(run_folder, "figures_saved", figures.figures_saved)


@pytest.fixture(scope="session")
def traffic():
    return synthetic_traffic(scale=0.25)


@pytest.fixture(scope="session")
def traffic_files(tmp_path_factory, traffic):
    """A training and a test file."""
    folder = tmp_path_factory.mktemp("traffic")
    traffic.to_parquet(folder / "train.parquet")
    synthetic_traffic(scale=0.1, seed=1).to_csv(folder / "test.csv", index=False)
    return folder / "train.parquet", folder / "test.csv"


@pytest.fixture(scope="session")
def run(tmp_path_factory, traffic_files):
    """One finished run, for the tests that only read it."""
    train, test = traffic_files
    return fedsharc.simulate(train, test=test, out=tmp_path_factory.mktemp("run"), **QUICK)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FEDSHARC_DATA"):
        pytest.skip("FEDSHARC_DATA names no folder of real rows")
    return Path(os.environ["FEDSHARC_DATA"])


@pytest.fixture(scope="session")
def device_run(tmp_path_factory):
    """One site's model of one synthetic capture."""
    folder = tmp_path_factory.mktemp("devices")
    (folder / "home.pcap").write_bytes(capture_of(ordinary(60)))
    settings = {"sites": 1, "model": "boosting", "rounds": 25, "selector": "none", "top_k": 0}
    return fedsharc.simulate(folder / "home.pcap", out=folder / "run", **settings)
