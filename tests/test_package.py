import subprocess
import sys
from pathlib import Path

import pytest

from fedsharc.shared.settings import Settings


@pytest.mark.parametrize("module", ["fedsharc", "fedsharc.cli.main", "fedsharc.detection.explanations"])
def test_importing_loads_no_torch_flower_or_ray(module):
    script = f"import sys, {module}; print(sorted({{'torch', 'flwr', 'ray'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_every_setting_is_documented():
    page = (Path(__file__).parents[1] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == []
