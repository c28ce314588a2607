import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant
from scipy.stats import chisquare, kstest

import fedsharc
from benchmarks.audit import epsilon_at_least, findings
from fedsharc.client.ledger import Ledger
from fedsharc.client.releases import exact, release
from fedsharc.core import sums
from fedsharc.core.atomic import FolderStore
from fedsharc.core.errors import InputError, RunError
from fedsharc.core.hardware import limit_threads
from fedsharc.detection.thresholds import stored_thresholds
from fedsharc.evaluation.metrics import macro_f1, noised_scores
from fedsharc.privacy import noise
from fedsharc.privacy.accounting import Budget, Charge, add_charges, divergences, epsilon_of, epsilon_within, noise_for
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.dp.survey import nearest_histogram
from fedsharc.shared.messages import all_questions
from fedsharc.shared.messages.dp import NoisedCells, NoisedCounts, NoisedExplanation, NoisedGradient
from fedsharc.shared.messages.question import Release
from fedsharc.simulations.synthetic import synthetic_traffic
from tests.federations import PLAIN, sites_of
from tests.real_sites import Sites
from tests.tables import sensor_export

PRIVATE = {"epsilon": 8, "sites": 3, "rounds": 12, "teacher_rounds": 20, "features": 10, "top_k": 6, "device": "cpu"}
BUDGET = Budget(epsilon=3, delta=1e-6)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    synthetic_traffic().to_parquet(file := tmp_path_factory.mktemp("rows") / "rows.parquet")
    return file


@pytest.fixture(scope="module")
def finished(rows, tmp_path_factory):
    """A masked private run on real sites. It was stopped once, a site restarted, and a reply was lost."""
    sites, to_lose = (
        Sites(rows, tmp_path_factory.mktemp("private"), masking=True),
        {("site-1", NoisedGradient)},
    )
    sites.spent = []

    def note_spending():
        sites.restart("site-1")
        sites.spent.append(spent(sites))

    def stop():
        note_spending()
        raise KeyboardInterrupt

    sites.events, sites.lose = (
        {3: note_spending, 10: stop, 14: note_spending},
        lambda *reply: reply in to_lose and not to_lose.remove(reply),
    )
    with pytest.raises(KeyboardInterrupt):
        sites.train(**PRIVATE, width=0.25)
    return sites, sites.train(resume=True)


def spent(sites):
    return Ledger(FolderStore(sites.home / "site-1"), "").spent(1e-6)


def independent_epsilon(charges, delta):
    """Gopi, Lee and Wutschitz's numerical accountant, which is all but exact where Renyi's is an upper bound."""
    by_part = defaultdict(list)
    for charge in charges:
        by_part[charge.part].append(charge)
    found = []
    for own in by_part.values():
        mechanisms = [PoissonSubsampledGaussianMechanism(charge.sample_rate, charge.noise) for charge in own]
        counts = [charge.count for charge in own]
        accountant = PRVAccountant(mechanisms, eps_error=0.05, delta_error=delta / 100, max_self_compositions=counts)
        found.append(accountant.compute_epsilon(delta, counts)[1])
    return max(found)


def test_the_reported_epsilon_is_the_ledgers_within_the_budget_and_agrees_with_another_accountant(finished):
    sites, summary = finished
    assert summary.privacy.epsilon == pytest.approx(spent(sites))
    assert 7.5 < summary.privacy.epsilon <= 8
    assert (
        0.85 * summary.privacy.epsilon < independent_epsilon(summary.privacy.charges, 1e-6) <= summary.privacy.epsilon
    )
    assert 0 < sites.spent[0] < sites.spent[1] < sites.spent[2] < spent(sites)
    assert summary.scores.macro_f1 > 0.3
    assert "Noised scores on the" in (sites.home / "run" / "report.html").read_text()


def test_a_private_run_asks_nothing_about_rows_but_releases(finished):
    kinds = {kind for _, kind, _, reply in finished[0].replies if reply.arrays}
    assert kinds == set(Release.__subclasses__()) & set(all_questions())


def test_one_row_moves_no_release_by_more_than_its_sensitivity(finished, traffic):
    asked = {kind: envelope.open(kind) for _, kind, envelope, reply in finished[0].replies if reply.arrays}
    (site,) = sites_of(traffic, sites=1)
    usual, odd = site.rows.train.take(slice(0, 8)), site.rows.train.take(np.array([0, 1, 2]))
    odd.labels[2] = site.classes.index("Benign")
    odd.values[:2] = [[3e38], [np.nan]]
    for question in asked.values():
        question = question.for_a_trial().replace(parts=("train",))

        def answer(rows, question=question):
            found = exact(replace(site, rows=replace(site.rows, train=rows)), question)
            return np.concatenate([array.ravel() for array in found.values()])

        # Each release is a sum over rows, so a row alone gives what it would add to any others.
        moves = [np.linalg.norm(answer(odd.take(slice(index, index + 1)))) for index in range(3)]
        assert not answer(usual.take(slice(0))).any()
        assert 0.1 * question.sensitivity < max(moves) <= question.sensitivity * (1 + 1e-12), question.message_type
        if not isinstance(question, NoisedExplanation):  # whose permutations are random
            np.testing.assert_allclose(answer(usual.join([usual, odd])), answer(usual) + answer(odd), atol=1e-4)


def test_a_policy_can_demand_privacy_and_cap_it_over_runs(finished):
    sites, before = finished[0], spent(finished[0])
    sites.set_policy("site-1", most_epsilon=10)
    with pytest.raises(InputError, match="site-1: its policy demands differential privacy"):
        sites.train(out="plain", **PLAIN | {"sites": 3})
    with pytest.raises(RunError, match="site-1: the run would take it past `most_epsilon`"):
        sites.train(out="second", **PRIVATE)
    assert spent(sites) == before


def test_noise_is_gaussian_unseeded_and_sent_again_on_a_retry(traffic, tmp_path):
    (site,), grid = sites_of(traffic, sites=1), np.tile(np.arange(300, dtype=np.float32), (33, 1))
    question = NoisedCells(grid=grid, budget=BUDGET, noise=noise_for(BUDGET, 0.6))

    def released(folder):
        torch.manual_seed(0)
        reply = release(site, question, Ledger(FolderStore(tmp_path / folder), "run"))
        return sums.decode(question.reply, reply)["counts"]

    first, again, other = released("a"), released("a"), released("b")
    assert (first == again).all() and (first != other).all()
    standardised = (first - exact(site, question)["counts"]).ravel() / (question.noise * math.sqrt(33))
    assert kstest(standardised, "norm").pvalue > 1e-9
    with pytest.raises(RunError, match="past the run's epsilon"):
        release(site, question.replace(grid=grid + 1), Ledger(FolderStore(tmp_path / "a"), "run"))


def test_a_release_reads_a_fresh_poisson_sample_at_the_rate_that_is_charged(traffic):
    (site,) = sites_of(traffic, sites=1)
    question = NoisedCounts(classes=8, budget=BUDGET, noise=1, sample_rate=0.1)
    sizes, expected = [exact(site, question)["rows"].sum() for _ in range(400)], 0.1 * len(site.rows.train)
    assert np.mean(sizes) == pytest.approx(expected, rel=0.04)
    assert np.var(sizes) == pytest.approx(0.9 * expected, rel=0.5)


def test_a_question_cannot_raise_its_runs_budget_or_get_an_error_about_the_rows(traffic):
    (site,), ledger = sites_of(traffic, sites=1), Ledger({}, "run")
    release(site, question := NoisedCounts(classes=8, budget=BUDGET, noise=10), ledger)
    with pytest.raises(RunError, match="past the run's epsilon"):
        release(site, question.replace(budget=Budget(epsilon=100, delta=1e-6), noise=0.5), ledger)
    with pytest.raises(RunError, match="does not fit"):
        release(site, question.replace(classes=1), ledger)


@pytest.mark.long
def test_noised_scores_are_unbiased_and_their_intervals_cover_the_truth():
    rng, shares = np.random.default_rng(0), (np.ones((6, 6)) + 9 * np.eye(6)) / 90
    truth, found = macro_f1(shares * 3000), []
    for _ in range(100):
        noised = rng.multinomial(3000, shares.ravel()).reshape(6, 6) + rng.normal(0, 20, (6, 6)).round().astype(int)
        found.append(noised_scores(noised, 20, "abcdef", "a"))
    assert np.mean([scores.macro_f1 for scores in found]) == pytest.approx(truth, abs=0.012)
    assert np.mean([low < truth < high for low, high in (scores.intervals["macro_f1"] for scores in found)]) >= 0.85


@pytest.mark.parametrize("epsilon", [0.05, 1, 3, 100])
def test_shares_of_a_budget_add_up_to_no_more_than_it(epsilon):
    budget, plan = Budget(epsilon=epsilon, delta=1e-6), [(0.2, 1.0, 1), (0.75, 0.04, 250), (0.05, 0.05, 2)]
    charges = [
        Charge(part="train", noise=noise_for(budget, share, rate, count), sample_rate=rate, count=count)
        for share, rate, count in plan
    ]
    assert 0.9 * epsilon < epsilon_of(divergences(charges), 1e-6) <= epsilon


def test_one_gaussian_release_by_hand():
    # Its divergence at order a is a / (2 * noise**2).
    assert divergences([Charge(part="train", noise=2, sample_rate=1, count=3)])[:2].tolist() == [0.75, 1.125]
    assert nearest_histogram(np.array([5.0, -3, 9, 1]), 10).tolist() == [3, 0, 7, 0]


@pytest.mark.parametrize("changes", [{"model": "forest"}, {"smote": True}, {"recipe": "paper"}, {"strategy": "krum"}])
def test_what_has_no_private_form_is_refused(changes):
    with pytest.raises(InputError, match=f"{next(iter(changes))}: .* has no private form"):
        resolve_settings({"epsilon": 3} | changes)


def test_a_layout_from_the_rows_is_refused_and_a_written_one_with_categories_works(tmp_path):
    settings = PRIVATE | {"sites": 1, "top_k": 0, "rounds": 30, "teacher_rounds": 30}
    with pytest.raises(InputError, match="worked out from its rows"):
        fedsharc.simulate(sensor_export(), label="verdict", out=tmp_path / "guessed", **settings)
    (tmp_path / "own.toml").write_text(
        'label_column = "verdict"\ncolumns = ["service", "size", "noise"]\ncategorical.service = []\n'
        'labels = {normal = ["normal"], scan = ["scan"], flood = ["flood"]}'
    )
    run = fedsharc.simulate(sensor_export(6000), layout=str(tmp_path / "own.toml"), out=tmp_path / "run", **settings)
    assert run.scores.per_class["scan"].f1 > 0.8


def test_a_kept_feature_that_makes_room_for_a_retraining_is_budgeted_for(tmp_path):
    features = {"fixed_features": ["Rate", "AVG", "HTTP", "TCP"], "keep": ["UDP"], "top_k": 4}
    run = fedsharc.simulate(out=tmp_path, sites=3, epsilon=8, rounds=4, teacher_rounds=4, **features)
    assert (len(run.summary.models), run.summary.privacy.epsilon <= 8) == (2, True)


@pytest.mark.parametrize("deviation", [0.7, 3, 11.5])
def test_the_noise_is_a_discrete_gaussian(deviation):
    edge = int(3 * deviation)
    drawn, places = noise.discrete_gaussian(deviation, 100_000), np.arange(-edge, edge + 1)
    counts, odds = np.bincount(drawn[np.abs(drawn) <= edge] + edge), np.exp(-((places / deviation) ** 2) / 2)
    assert chisquare(counts, odds / odds.sum() * counts.sum()).pvalue > 1e-7


def test_a_wide_noise_has_no_gaps_in_its_low_bits():
    assert chisquare(np.bincount(noise.discrete_gaussian(2.0**54, 20_000) % 64, minlength=64)).pvalue > 1e-7


def test_releases_that_are_chosen_adaptively_stay_within_the_budget_by_another_accountant():
    # The filter stops at one divergence, whatever mix of releases led there.
    rng = np.random.default_rng(0)
    for rates in ([1.0], [0.02], [1.0, 0.3, 0.02]):
        charges, rate = [], rates[0]
        kinds = {rate: noise_for(BUDGET, 0.03, rate) for rate in rates}
        while True:
            more = add_charges(charges, [Charge(part="train", noise=kinds[rate], sample_rate=rate, count=1)])
            if epsilon_within(BUDGET, divergences(more)) > BUDGET.epsilon:
                break
            charges, rate = more, rng.choice(rates)
        assert sum(charge.count for charge in charges) == 33
        assert independent_epsilon(charges, BUDGET.delta) <= BUDGET.epsilon


def test_a_planted_row_shows_less_than_is_claimed_unless_a_release_is_faulty(finished, traffic):
    asked = {kind: envelope.open(kind) for _, kind, envelope, reply in finished[0].replies if reply.arrays}
    (site,) = sites_of(traffic, sites=1)
    for question, form in [*((each, "own") for each in asked.values()), (asked[NoisedCounts], "shared")]:
        with limit_threads(1):
            found = list(findings(site, question, trials=500, form=form))
        for finding in found:
            assert (finding.found > finding.claimed) == bool(finding.fault), finding


def test_an_audits_bound_by_hand():
    # Two error rates of 15.87% are those of Gaussian DP with a mu of 2, whose epsilon at this delta is 10.997.
    assert epsilon_at_least(15_865_525, 15_865_525, 10**8) == pytest.approx(10.997, abs=0.01)
    assert epsilon_at_least(50, 50, 100) == 0


def test_a_private_models_threshold_follows_its_own_confidence(traffic, tmp_path):
    model = fedsharc.simulate(traffic, out=tmp_path, sites=1, epsilon=50, model="boosting", rounds=30, top_k=0).model
    scores = model.predict_proba(traffic)[:, list(model.classes_).index("Benign")]
    alerts, is_benign = (
        scores < stored_thresholds(model).by_class[0],
        traffic.Label.str.lower().str.startswith("benign"),
    )
    assert stored_thresholds(model).by_class[0] == model.bundle.profile.noised_threshold
    assert alerts[is_benign].mean() < 0.15 < 0.5 < alerts[~is_benign].mean()
