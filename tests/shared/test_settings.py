import pytest

from fedsharc.core.errors import InputError
from fedsharc.server.configuration import resolve_settings
from fedsharc.shared.recipes import PARTS_OFF
from fedsharc.strategies import STRATEGIES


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


def test_a_value_written_by_hand_holds_even_if_it_equals_a_default(tmp_path):
    (tmp_path / "run.toml").write_text('split_seed = 0\nsize = "compact"')
    settings = resolve_settings({"seed": 3, "recipe": "paper"}, tmp_path / "run.toml")
    assert (settings.split_seed, settings.training_seed, settings.size) == (0, 3, "compact")


def test_an_edit_to_an_implied_value_holds(tmp_path):
    file = saved(tmp_path)
    file.write_text(file.read_text().replace("training_seed = 0", "training_seed = 9"))
    assert resolve_settings({"seed": 1}, file).training_seed == 9


@pytest.mark.parametrize("strategy", [*sorted({*STRATEGIES.names} - {"default"}), "mine.py"])
def test_a_named_strategy_keeps_the_local_work_and_drops_the_recipe_unless_asked(strategy):
    default, named = resolve_settings({}), resolve_settings({"strategy": strategy})
    shared = {"encoding", "tables", "direct_path", "rounds", "local_steps", "optimiser", "learning_rate"}
    assert named.model_dump(include=shared) == default.model_dump(include=shared)
    assert not (named.needs_mixtures or named.refit_steps or named.shift_logits or named.balance or named.patience)
    assert resolve_settings({"strategy": strategy, "rehearsal": True}).needs_mixtures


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
    [
        {"top_k": [10, 20]},
        {"test": "a.csv"},
        {"recipe": "other"},
        {"dirichlet_alpha": float("nan")},
        {"seed": -1},
        {"dirichlet_alpha": 0.1},
        {"depth": 3},
        {"strategy": "krum", "model": "boosting"},
        {"strategy": "fedsomething"},
    ],
)
def test_a_wrong_setting_is_named(changes):
    with pytest.raises(InputError, match=f"^{next(iter(changes))}: "):
        resolve_settings(changes)


def test_every_part_of_the_recipe_follows_a_new_strategy_over_saved_settings(tmp_path):
    settings = resolve_settings({"strategy": "fedavg"}, saved(tmp_path))
    assert {name: getattr(settings, name) for name in PARTS_OFF} == PARTS_OFF
