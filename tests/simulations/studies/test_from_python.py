import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel
from torch import nn

import fedsharc
from fedsharc.reports.study_tables import latex_table, paired_tests
from fedsharc.simulations.studies.plan import plan_study
from tests.own_code.test_own_models import EXAMPLES

SMALL = {"fixed_features": ["Rate", "AVG", "HTTP"], "top_k": 0, "rounds": 2, "warm_start_steps": 0}
SCORES = {"base": [0.5, 0.6, 0.7], "better": [0.6, 0.71, 0.82], "same": [0.52, 0.57, 0.73]}


def results():
    rows = [(method, seed, score) for method, own in SCORES.items() for seed, score in enumerate(own)]
    table = pd.DataFrame(rows, columns=["method", "seed", "macro_f1"])
    return table.assign(skew="IID", synthetic=False, injected=False, bytes_sent=1000 * (table.seed + 1))


def test_paired_tests_by_hand():
    found = paired_tests(results().sample(frac=1, random_state=0), "macro_f1", "base").set_index("method")
    better, same = (ttest_rel(SCORES[name], SCORES["base"]).pvalue for name in ("better", "same"))
    assert found.loc["better", ["difference", "margin"]].tolist() == pytest.approx(
        [0.11, 4.303 * 0.01 / 3**0.5], abs=1e-5
    )
    assert found.loc[["better", "same"], "p_holm"].tolist() == pytest.approx([2 * better, same])
    assert found.p_wilcoxon["better"] == 0.25


def test_any_metric_goes_into_the_table_with_its_deviation():
    table = latex_table(results(), ["macro_f1", "bytes_sent"], "sd")
    assert r"base & 0.600 $\pm$ 0.100 & 2,000 $\pm$ 1,000 \\" in table
    with pytest.raises(fedsharc.InputError, match="no column f2"):
        latex_table(results(), ["f2"])


def test_params_go_only_to_the_strategies_that_have_them_and_controls_name_their_recipe():
    grid = {"strategy": ["fedavg", EXAMPLES / "moon.py"], "params": {"mu": [1, 5]}}
    trials = plan_study({"seeds": [0], "controls": ["pooled"], "grid": grid}, {}).trials
    assert [(trial.method, trial.settings.params, trial.settings.recipe_in_words) for trial in trials] == [
        ("fedavg", {}, "no recipe"),
        ("moon.py, mu 1", {"mu": 1}, "no recipe"),
        ("moon.py, mu 5", {"mu": 5}, "no recipe"),
        ("pooled", {}, "default recipe"),
    ]
    with pytest.raises(fedsharc.InputError, match=r"params\.nu: no strategy"):
        plan_study({"grid": grid | {"params": {"nu": [1]}}}, {})


def test_objects_and_frames_are_studied_and_only_changes_run_again(traffic, tmp_path):
    def study(frames, rate):
        strategy = fedsharc.Strategy(step=lambda update, state, settings: (rate * update, state))
        grid = {"method": [{"strategy": "fedavg"}, {"name": "ours", "strategy": strategy}]}
        plan = {"seeds": [0], "controls": [], "grid": grid, "settings": {"model": fedsharc.TorchModel(nn.Linear)}}
        return fedsharc.study(plan, frames, out=tmp_path, personalise="head", **SMALL)

    found = study(halves := [traffic[::2], traffic[1::2]], 1.0)
    assert found.results.macro_f1.nunique() == 1
    assert (len(found.rounds), len(found.personal)) == (2 * 2, 2 * 2 * 3)
    assert np.all(found.rounds.seconds > 0)
    assert (tmp_path / "figures" / "macro-f1.pdf").exists()
    assert study(halves, 0.5).skipped == 1
    assert study([traffic[::2], traffic[3::2]], 0.5).skipped == 0
