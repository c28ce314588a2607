"""The memory of a real site's processes: idle, at their peak in a default run, and idle again."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil

from tests.deployments import NAMES, Deployment, wait_until


def site_memory(train: Path, rows: int = 1500, model: str = "network") -> None:
    """Resident memory, with the libraries' shared pages, of `site run` and its child together."""
    with TemporaryDirectory() as folder, Deployment(home := Path(folder)) as running:
        pd.read_parquet(train).sample(rows * len(NAMES), random_state=0).to_parquet(home / "rows.parquet")
        running.start_all([home / "rows.parquet"])
        wait_until(lambda: running.online() == set(NAMES))
        parent, peaks = psutil.Process(running.processes[NAMES[0]].pid), dict[str, float]()

        def resident() -> float:
            return sum(process.memory_info().rss for process in (parent, *parent.children())) / 1e6

        print(f"idle: {resident():.0f} MB")
        training = running.train("--model", model, "--out", home / "run", "--set", "figure_files=false")
        while training.poll() is None:
            stage = running.status().stage
            peaks[stage] = max(peaks.get(stage, 0), resident())
            time.sleep(0.1)
        assert not training.returncode, running.log("train")
        print("; ".join(f"{stage}: {peak:.0f} MB" for stage, peak in peaks.items() if stage))
        time.sleep(20)
        print(f"idle after the run: {resident():.0f} MB, of which the parent has {parent.memory_info().rss / 1e6:.0f}")
