import pytest

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.detection.detector import load_model
from fedsharc.simulations.studies.plan import plan_study
from tests.tables import sensor_export

STUDY = """
seeds = [0]
controls = []
[settings]
label = "verdict"
model = "tree"
selector = "none"
sites = 2
top_k = 0
leaves = 3
[grid]
candidate = [{ name = "size alone", strike = "service" }, { name = "all" }]
[choose]
folds = 2
draws = 2
search = { leaves = [2, 8] }
"""


def chosen(folder, test_rows, study=STUDY):
    folder.mkdir(exist_ok=True)
    (folder / "study.toml").write_text(study)
    sensor_export(1500).to_csv(folder / "train.csv", index=False)
    test_rows.to_csv(folder / "test.csv", index=False)
    files = {"data": [str(folder / "train.csv")], "test": [str(folder / "test.csv")]}
    return fedsharc.study(folder / "study.toml", out=folder / "out", **files)


@pytest.mark.long
def test_it_delivers_the_tuned_best_and_the_test_rows_take_no_part(tmp_path):
    rows = sensor_export(300, seed=1)
    found = chosen(tmp_path / "true", rows)
    assert found.choice.best == "all"
    assert found.choice.validation_curve[0][1].score < found.choice.validation_curve[1][1].score
    assert (load_model(tmp_path / "true" / "out" / "model").predict(rows) == rows.verdict).mean() > 0.9
    assert "ROC, validation and learning curves" in (tmp_path / "true" / "out" / "report.html").read_text()

    scrambled = chosen(tmp_path / "scrambled", rows.assign(verdict=rows.verdict.to_numpy()[::-1]))
    assert scrambled.choice == found.choice
    assert scrambled.results.macro_f1[0] < 0.5 < found.results.macro_f1[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("leaves = [2, 8]", "leaves = [1]", "choose.search, for size alone at .*: leaves: should be greater"),
        ("leaves = [2, 8]", "depth = [2]", "depth: is not something that a candidate can tune"),
        ('name = "all"', 'task = "binary"', "task: candidates must have the same rows"),
    ],
)
def test_a_wrong_search_is_refused_before_anything_runs(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        chosen(tmp_path, sensor_export(50), STUDY.replace(old, new))
    assert not (tmp_path / "out").exists()


def test_a_grid_of_feature_counts_reports_size_and_latency_against_them(tmp_path):
    study = STUDY[: STUDY.index("[grid]")].replace('"none"', '"univariate"') + "[grid]\nfeatures = [2, 1]"
    assert chosen(tmp_path, sensor_export(100, seed=1), study).results.feature_count.tolist() == [2, 1]
    assert "latency against the number of features" in (tmp_path / "out" / "report.html").read_text()


def test_every_seed_of_a_choice_has_the_same_test_rows(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY.replace("[0]", "[4, 5]"))
    seeds = {
        (trial.settings.split_seed, trial.settings.training_seed)
        for trial in plan_study(tmp_path / "study.toml", {}).trials
    }
    assert seeds == {(4, 4), (4, 5)}
