import math

import numpy as np
import pytest

import fedsharc
from fedsharc.client.ledger import Ledger
from fedsharc.client.policy import Policy
from fedsharc.client.secure_aggregation import simulated_aggregator
from fedsharc.core.atomic import FolderStore
from fedsharc.core.errors import InputError, RunError
from fedsharc.core.rings import rings_for
from fedsharc.privacy.accounting import Budget
from fedsharc.privacy.keys import public_pem
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.dp.sharing import sharing_among
from fedsharc.server.federation import secure_sums
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.dp import NoisedCounts, NoisedLeaves
from fedsharc.shared.messages.question import Sharing, SiteInfo
from fedsharc.shared.messages.secure_aggregation import MakeOffer, MaskWith, Offer, Unmask
from fedsharc.shared.run_config import new_run_id, run_config_of
from tests.real_sites import NAMES, Sites

SHARED = {"model": "boosting", "epsilon": 8, "noise": "shared", "rounds": 20, "features": 10, "top_k": 6}


def consenting(rows, home):
    sites = Sites(rows, home, count=4, masking=True)
    for name in NAMES:
        sites.set_policy(name, accept_shared_noise=True)
    return sites


@pytest.fixture(scope="module")
def finished(traffic_files, tmp_path_factory):
    """Any three of four sites make a total. One restarts, and so loses the trees, and another misses a round."""
    sites, to_lose = consenting(traffic_files[0], tmp_path_factory.mktemp("shared")), {("site-2", NoisedLeaves)}
    sites.events = {40: lambda: sites.restart("site-1")}
    sites.lose = lambda *reply: reply in to_lose and not to_lose.remove(reply)
    return sites, sites.train(**SHARED, noise_cohort=0.75)


def test_the_report_and_the_ledger_give_both_guarantees(finished):
    sites, summary = finished
    shared, ledger = summary.privacy.shared, Ledger(FolderStore(sites.home / "site-1"), "")
    assert (shared.cohort, shared.colluders) == (3, 1)
    assert summary.privacy.epsilon == pytest.approx(ledger.spent(1e-6)) and 7.5 < summary.privacy.epsilon <= 8
    assert 11 < shared.epsilon_without_trust == pytest.approx(ledger.spent(1e-6, trusting=False))
    assert f"{shared.epsilon_without_trust:.1f} without trust" in (sites.home / "run" / "report.html").read_text()
    assert summary.scores.intervals["macro_f1"][0] < summary.scores.macro_f1 > 0.4


def test_the_trees_predict_alike_in_onnx(finished, traffic):
    model = fedsharc.load_model(finished[0].home / "run" / "model")
    values = traffic[list(model.feature_names_in_)].to_numpy(np.float32, copy=True)
    values[::7, 0] = np.nan
    expected = model.bundle.model.probabilities(values, resolve_settings(SHARED).hardware())
    found = model.predict_proba(traffic.assign(**{model.feature_names_in_[0]: values[:, 0]}))
    np.testing.assert_allclose(np.sort(found, axis=1), np.sort(expected, axis=1), atol=1e-4)


def test_it_takes_every_sites_consent(traffic_files, tmp_path):
    (sites := consenting(traffic_files[0], tmp_path)).set_policy("site-3")
    with pytest.raises(InputError, match="site-3: its policy does not accept a shared noise"):
        sites.train(**SHARED)
    assert not list(tmp_path.glob("*/ledger*"))


def test_a_policy_refuses_a_noise_that_is_unmasked_or_allows_for_too_few_colluders(finished):
    question = next(envelope.open(kind) for _, kind, envelope, _ in finished[0].replies if kind is NoisedLeaves)
    config, policy = run_config_of(resolve_settings(SHARED), new_run_id()), Policy(accept_shared_noise=True)
    assert not policy.objection(question, config, is_masked=True)
    assert "must be masked" in policy.replace(accept_unmasked=True).objection(question, config, is_masked=False)
    assert "2 colluders" in policy.replace(colluders=2).objection(question, config, is_masked=True)


def test_the_sites_do_not_unmask_a_total_of_too_few_parts(traffic_files, tmp_path, monkeypatch):
    sites = consenting(traffic_files[0], tmp_path)
    sites.lose = lambda name, kind: (name, kind) == ("site-4", NoisedLeaves)
    monkeypatch.setattr(secure_sums, "cohort_demanded", lambda _: 0)  # a coordinator that does not care
    with pytest.raises(RunError, match="takes 4 sites in a total, not 3"):
        sites.train(**SHARED)


@pytest.mark.parametrize(
    ("sites", "wariest", "changes", "expected"),
    [
        (10, 1, {}, Sharing(cohort=9, parts=8)),
        (10, 3, {"noise_cohort": 1}, Sharing(cohort=10, parts=7)),
        (10, 0, {"noise_cohort": 0.1}, Sharing(cohort=6, parts=5)),
        (3, 1, {}, Sharing(cohort=3, parts=2)),
    ],
)
def test_the_parts_by_hand(sites, wariest, changes, expected):
    infos = [SiteInfo.model_construct(colluders=wariest * (not place)) for place in range(sites)]
    assert sharing_among(infos, resolve_settings(SHARED | changes)) == expected


def test_what_would_protect_nobody_is_refused():
    with pytest.raises(InputError, match="could unmask any one"):
        sharing_among([SiteInfo.model_construct(colluders=2)] * 3, resolve_settings(SHARED))
    for changes in ({"masking": False}, {"epsilon": math.inf}):
        with pytest.raises(InputError, match="takes --epsilon, and masking"):
            resolve_settings(SHARED | changes)


def test_groups_that_were_masked_apart_are_not_unmasked_as_one():
    sites = {name: simulated_aggregator(name, {}) for name in "abcdef"}
    peers = {name: public_pem(site.key.public_key()) for name, site in sites.items()}
    offers = {name: Offer(**site.shake(MakeOffer(peers=peers)).header) for name, site in sites.items()}
    keys, signatures = ({name: getattr(offers[name], field) for name in sites} for field in ("mask_key", "signature"))
    budget, sharing, shares = Budget(epsilon=3, delta=1e-6), Sharing(cohort=6, parts=5), {}
    question = NoisedCounts(classes=1, budget=budget, noise=8, sharing=sharing)
    for group in ("abc", "def"):
        cohort = MaskWith(peers=peers, mask_keys={name: keys[name] for name in group}, signatures=signatures)
        for name in group:
            reply = sites[name].masked(
                question,
                rings_for(question.reply, None),
                cohort,
                lambda: Envelope(arrays={"rows": np.ones((1, 1), np.int64)}),
            )
            shares[name] = reply.header["shares"]
    request = Unmask(
        peers=peers, question=question.identity(), step="", mask_keys=keys, answered=(*sites,), shares=shares
    )
    with pytest.raises(RunError, match="is not for this question"):
        sites["a"].shake(request)
