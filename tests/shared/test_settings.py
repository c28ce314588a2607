import pytest

from fedsharc.shared.errors import InputError
from fedsharc.shared.settings import resolve_settings


def saved(tmp_path, **changes):
    (tmp_path / "settings.toml").write_text(resolve_settings(changes).to_toml())
    return tmp_path / "settings.toml"


@pytest.mark.parametrize(
    "changes", [{}, {"recipe": "paper", "rounds": 3}, {"seed": 5, "split_seed": 0}, {"size": "paper", "tables": True}]
)
def test_saved_settings_load_as_they_were(tmp_path, changes):
    assert resolve_settings({}, saved(tmp_path, **changes)) == resolve_settings(changes)


def test_a_new_seed_or_recipe_takes_effect_over_saved_settings_and_keeps_what_was_chosen(tmp_path):
    settings = resolve_settings({"seed": 7, "recipe": "paper"}, saved(tmp_path, split_seed=3, rounds=2))
    assert (settings.split_seed, settings.partition_seed, settings.training_seed) == (3, 7, 7)
    assert (settings.size, settings.encoding, settings.smote, settings.rounds) == ("paper", "standard", True, 2)


def test_paths_in_a_file_are_relative_to_it(tmp_path):
    (tmp_path / "run.toml").write_text('data = "rows.csv"')
    assert resolve_settings({}, tmp_path / "run.toml").data == (str(tmp_path / "rows.csv"),)


def test_all_faults_are_reported_together_with_their_file(tmp_path):
    (tmp_path / "run.toml").write_text("round = 3")
    with pytest.raises(InputError) as raised:
        resolve_settings({"sites": 0}, tmp_path / "run.toml")
    assert str(raised.value).splitlines() == [
        "sites: should be greater than or equal to 1, not 0.",
        f"{tmp_path / 'run.toml'}: round: no such setting. Did you mean rounds?",
    ]


@pytest.mark.parametrize(
    "changes",
    [{"top_k": [10, 20]}, {"test": "a.csv"}, {"recipe": "other"}, {"dirichlet_alpha": float("nan")}, {"seed": -1}],
)
def test_a_wrong_setting_is_named(changes):
    with pytest.raises(InputError, match=f"^{next(iter(changes))}: "):
        resolve_settings(changes)
