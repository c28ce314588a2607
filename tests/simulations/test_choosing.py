import pytest

from fedsharc.client.detection.detector import load_model
from fedsharc.shared.errors import InputError
from fedsharc.shared.progress import Progress
from fedsharc.simulations.studies.study import run_study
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
    return run_study(folder / "study.toml", files, folder / "out", Progress())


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
        ("leaves = [2, 8]", "leaves = [1]", "choose.search: leaves: should be greater"),
        ("leaves = [2, 8]", "depth = [2]", "depth: is not something that a candidate can tune"),
        ('name = "all"', 'task = "binary"', "task: candidates must have the same rows"),
    ],
)
def test_a_wrong_search_is_refused_before_anything_runs(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        chosen(tmp_path, sensor_export(50), STUDY.replace(old, new))
    assert not (tmp_path / "out").exists()
