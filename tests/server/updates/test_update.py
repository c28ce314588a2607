"""`--from`, on synthetic traffic."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fedsharc
from fedsharc.core.hardware import Hardware
from fedsharc.core.progress import Progress
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.run_folder import read_mixtures

FIRST = {
    "network": {"rounds": 6, "warm_start_steps": 200, "refit_steps": 2, "device": "cpu"},
    "boosting": {"model": "boosting", "rounds": 15},
}
UPDATE = {"network": {"rounds": 4, "warm_start_steps": 200, "device": "cpu"}, "boosting": {"rounds": 4}}
LATE = "Spoofing"


@pytest.fixture(scope="module", params=FIRST)
def first(request, tmp_path_factory, traffic_files):
    settings = FIRST[request.param] | {"sites": 2, "selector": "none", "top_k": 0, "leave_out": LATE}
    out = tmp_path_factory.mktemp("first")
    return fedsharc.simulate(traffic_files[0], test=traffic_files[1], out=out, seed=3, **settings)


@pytest.fixture(scope="module")
def second_month(first, traffic):
    """Two sites with benign rows, one of which has the new attack."""
    classes = first.model.classes_of(traffic["Label"])
    benign = traffic[classes == "Benign"]
    return {"a": benign[::2], "b": pd.concat([benign[1::2], traffic[classes == LATE]])}


def update_of(earlier, sites, out, test=None, **more):
    return fedsharc.simulate(
        sites, test=test, from_run=earlier, out=out, **UPDATE[earlier.model.bundle.model.kind] | more
    )


@pytest.fixture(scope="module")
def second(first, second_month, traffic_files, tmp_path_factory):
    return update_of(first, second_month, tmp_path_factory.mktemp("second"), traffic_files[1])


def old_recall(run, first):
    return run.per_class["recall"][list(first.model.classes)].mean()


def test_a_new_class_is_learned_and_those_without_rows_are_kept(first, second):
    assert first.per_class["f1"][LATE] == 0 and second.per_class["f1"][LATE] > 0.7
    assert old_recall(second, first) > old_recall(first, first) - 0.06
    assert f"New classes: {LATE}." in second.summary.notices
    assert not any("never predicted" in notice.lower() for notice in second.summary.notices)


def test_the_classes_outlast_a_second_update_with_benign_rows_alone(
    first, second, second_month, traffic_files, tmp_path
):
    third = fedsharc.simulate(
        second_month["a"],
        test=traffic_files[1],
        sites=2,
        from_run=second,
        out=tmp_path,
        **UPDATE[first.model.bundle.model.kind],
    )
    assert third.scores.macro_f1 > second.scores.macro_f1 - 0.05


@pytest.mark.long
def test_a_folder_without_mixtures_still_keeps_most(first, second_month, traffic_files, tmp_path):
    shutil.copytree(first.path, tmp_path / "old", ignore=shutil.ignore_patterns("mixtures.*"))
    second = update_of(fedsharc.load_run(tmp_path / "old"), second_month, tmp_path / "new", traffic_files[1])
    assert old_recall(second, first) > old_recall(first, first) - 0.2
    assert any("has no mixtures" in notice for notice in second.summary.notices)


def test_a_resumed_update_equals_the_unbroken_one(first, second, second_month, traffic_files, tmp_path):
    class Stopping(Progress):
        def begin(self, stage, exchanges):
            if stage == "explain":
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        update_of(first, second_month, tmp_path, traffic_files[1], progress=Stopping())
    resumed = fedsharc.simulate(second_month, test=traffic_files[1], out=tmp_path, resume=True)
    assert resumed.model.bundle.fingerprint() == second.model.bundle.fingerprint()


def test_reshaping_a_model_keeps_what_it_says(first, traffic):
    model = first.model.bundle.model
    values, some = traffic[list(model.features)].to_numpy(np.float32)[::20], list(model.classes[::-2])
    said = model.probabilities(values, Hardware())[:, ::-2].astype(float) + 1e-30
    restricted = model.with_classes([*model.classes, "Other"]).with_classes(some).probabilities(values, Hardware())
    assert restricted == pytest.approx(said / said.sum(axis=1, keepdims=True), abs=1e-4)
    if model.kind == "boosting":
        finer = model.bins.also_cut_at(read_mixtures(first.path).select(model.features).distribution.coarse_bins(100))
        assert finer.sizes.sum() > model.bins.sizes.sum()
        assert (
            model.on_bins(model.features, finer).probabilities(values, Hardware())
            == model.probabilities(values, Hardware())
        ).all()


def test_the_split_and_the_model_are_inherited_and_cannot_be_changed(first):
    settings = resolve_settings({"from_run": str(first.path), "seed": 9})
    assert (settings.split_seed, settings.training_seed, settings.spec.kind) == (3, 9, first.model.bundle.model.kind)
    for wrong in ({"task": "binary"}, {"split_seed": 1}, {"top_k": 5}, {"epsilon": 3}):
        with pytest.raises(fedsharc.InputError, match=r"--from|from_run"):
            resolve_settings({"from_run": str(first.path)} | wrong)
    with pytest.raises(fedsharc.InputError, match="no finished run's folder"):
        resolve_settings({"from_run": str(first.path / "model")})


@pytest.mark.parametrize("kind", FIRST)
def test_an_own_table_keeps_its_codes_and_gains_the_column_that_shows_the_new_class(kind, tmp_path):
    rng = np.random.default_rng(0)

    def rows(label, service, alarm=0.0):
        noise = {"size": rng.normal(size=400), "pace": rng.normal(size=400), "alarm": alarm * rng.uniform(1, 2, 400)}
        return pd.DataFrame(
            noise | {"service": rng.choice([service] * 30 + ["http", "ssh", "dns"], 400), "label": label}
        )

    before = pd.concat([rows("normal", "http"), rows("guess", "ssh"), rows("tunnel", "dns")])
    now, test = (
        pd.concat([rows("normal", "http"), rows("worm", "http", 1)]),
        pd.concat([before, rows("worm", "http", 1)]),
    )
    first = fedsharc.simulate(before, out=tmp_path / "first", sites=2, selector="none", top_k=0, **FIRST[kind])
    second = fedsharc.simulate(now, sites=2, from_run=first, out=tmp_path / "second", **UPDATE[kind])
    assert set(second.model.feature_names_in_) - set(first.model.feature_names_in_) == {"alarm"}
    assert second.model.score(test, test["label"]) > 0.9
