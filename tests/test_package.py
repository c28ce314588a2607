import subprocess
import sys

import pytest


@pytest.mark.parametrize("module", ["fedsharc", "fedsharc.cli.main", "fedsharc.detection.explanations"])
def test_importing_loads_no_torch_flower_or_ray(module):
    script = f"import sys, {module}; print(sorted({{'torch', 'flwr', 'ray'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_tree_run_loads_no_torch(traffic_files, tmp_path):
    settings = {
        "out": str(tmp_path),
        "model": "boosting",
        "rounds": 2,
        "sites": 3,
        "masking": True,
        "figure_files": False,
    }
    script = (
        f"import sys, fedsharc; fedsharc.simulate('{traffic_files[0]}', **{settings}); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
