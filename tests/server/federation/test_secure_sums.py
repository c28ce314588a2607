import re

import numpy as np
import pytest

import fedsharc
from fedsharc.client.policy import read_policy
from fedsharc.client.secure_aggregation import SecureAggregationClient
from fedsharc.core import rings
from fedsharc.core.atomic import FolderStore
from fedsharc.core.errors import InputError, RunError
from fedsharc.privacy import keys, secure_aggregation
from fedsharc.server.configuration import resolve_settings
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages import all_questions
from fedsharc.shared.messages.deployment import Headcount
from fedsharc.shared.messages.network import TrainNetwork
from fedsharc.shared.messages.question import Disclosure, Inquiry
from fedsharc.shared.messages.secure_aggregation import MakeOffer, MaskWith, Offer, Unmask
from fedsharc.shared.messages.survey import Census
from fedsharc.shared.messages.trees import GrowLevel
from fedsharc.shared.run_config import new_run_id, run_config_of
from tests.federations import BOOSTING, PLAIN, QUICK
from tests.real_sites import Sites

FEW = {"sites": 4, "fixed_features": ["Rate", "AVG", "HTTP", "Time_To_Live"], "top_k": 0, "rounds": 4}
EXCEPTIONS = (Inquiry, Disclosure)


@pytest.fixture
def sites(traffic_files, tmp_path):
    return Sites(traffic_files[0], tmp_path, count=4, masking=True)


def test_pairwise_masks_cancel_and_a_seed_survives_the_loss_of_a_minority():
    seeds = {name: bytes([index]) * 16 for index, name in enumerate("abcde")}
    public = {name: secure_aggregation.mask_key(seed) for name, seed in seeds.items()}
    masks = [secure_aggregation.pairwise_masks(name, seed, public, 100) for name, seed in seeds.items()]
    assert masks[0].all() and not sum(masks).any()
    shares = secure_aggregation.split_seed(seeds["b"], seeds)
    assert secure_aggregation.join_seed({name: shares[name] for name in "eca"}, seeds) == seeds["b"]
    assert secure_aggregation.join_seed({name: shares[name] for name in "ec"}, seeds) != seeds["b"]


@pytest.mark.parametrize("method", [QUICK | {"rounds": 2, "top_k": 0}, BOOSTING | FEW], ids=["network", "boosting"])
def test_a_masked_run_equals_the_unmasked_one_in_twice_the_exchanges(traffic, tmp_path, method):
    plain, masked = (
        fedsharc.simulate(traffic, out=tmp_path / str(flag), **method | {"sites": 3, "masking": flag})
        for flag in (False, True)
    )
    assert (masked.summary.data, masked.summary.vote) == (plain.summary.data, plain.summary.vote)
    assert masked.scores.macro_f1 == pytest.approx(plain.scores.macro_f1, abs=0.01)
    assert masked.model.bundle.fingerprint() == plain.model.bundle.fingerprint() or "model" not in method
    assert plain.summary.exchanges < masked.summary.exchanges <= 2 * plain.summary.exchanges + 2


def test_every_kind_of_question_is_refused_unmasked_but_for_the_named_exceptions(sites):
    sites.set_policy("site-1", refuse=[])
    policy, terms = read_policy(sites.home / "site-1"), run_config_of(resolve_settings({"masking": True}), new_run_id())
    for kind in all_questions():
        # Whatever its fields are, it has a reply.
        question = (
            kind.model_construct()
            if issubclass(kind, Inquiry)
            else type("Asked", (kind,), {"reply": property(lambda _: {"x": 1})}).model_construct()
        )
        assert bool(policy.objection(question, terms, is_masked=False)) != issubclass(kind, EXCEPTIONS), kind


def test_what_the_coordinator_sees_is_noise_and_no_mask_is_used_twice_over_a_resume(sites):
    def stop():
        raise KeyboardInterrupt

    sites.events = {9: stop}
    with pytest.raises(KeyboardInterrupt):
        sites.train(**QUICK | FEW)
    sites.train(resume=True)
    seen = [(name, asked, reply) for name, kind, asked, reply in sites.replies if reply.arrays]
    assert len(seen) > 80
    for _, _, reply in seen:
        bits = np.unpackbits(np.concatenate([array.ravel().view(np.uint8) for array in reply.arrays.values()]))
        assert bits.mean() == pytest.approx(0.5, abs=3.5 / len(bits) ** 0.5)  # seven deviations
    used = [asked.masking["mask_keys"][name] for name, asked, _ in seen]
    assert len(set(used)) == len(used)


def test_lost_replies_and_restarts_change_nothing(sites, traffic_files, tmp_path):
    fedsharc.simulate(traffic_files[0], out=tmp_path / "simulated", **BOOSTING | FEW | {"rounds": 2})
    to_lose = {("site-2", Census), ("site-3", GrowLevel), ("site-1", Unmask)}
    sites.lose = lambda *reply: reply in to_lose and not to_lose.remove(reply)
    sites.events = {16: lambda: sites.restart("site-4")}
    sites.train(**BOOSTING | FEW | {"rounds": 2})
    assert (to_lose, sites.model()) == (set(), sites.model("simulated"))


@pytest.mark.parametrize("gone_at", [TrainNetwork, Unmask], ids=["before answering", "after"])
def test_the_others_unmask_a_round_for_a_site_that_vanishes(traffic_files, tmp_path, gone_at):
    def run(kind, events):
        sites = Sites(traffic_files[0], tmp_path / f"{kind is None}", count=4, masking=True)

        def lose(name, asked):
            if name == "site-4" and sites.exchanges == 8 and asked is kind:
                sites.offline.add(name)
            return name in sites.offline

        sites.lose, sites.events = lose, {9: sites.offline.clear} | events(sites)
        return sites.train(**PLAIN | FEW).attendance["train"].answered["site-4"], sites.model()

    # The same as if it had been offline from the start of that round, or had never left.
    is_early = gone_at is TrainNetwork
    answered, model = run(gone_at, lambda sites: {})
    assert (answered, model) == run(None, lambda sites: {8: lambda: sites.offline.add("site-4")} if is_early else {})
    assert answered == 4 - is_early


def test_below_the_smallest_cohort_the_run_waits_and_nothing_is_unmasked(sites):
    sites.set_policy("site-1", smallest_cohort=4)
    sites.events = {8: lambda: (sites.offline.add("site-4"), sites.replies.clear())}
    with pytest.raises(RunError, match="site-4: it is offline"):
        sites.train(**PLAIN | FEW)
    assert Unmask not in {kind for _, kind, _, _ in sites.replies}


def test_a_revocation_that_leaves_too_few_sites_stops_the_run_and_loses_nothing(traffic_files, tmp_path):
    sites = Sites(traffic_files[0], tmp_path, masking=True)
    sites.events = {8: lambda: sites.enrolled.remove("site-3")}
    with pytest.raises(RunError, match="only site-1, site-2 are left"):
        sites.train(**PLAIN | FEW | {"sites": 3})
    sites.enrolled.append("site-3")
    assert sites.train(resume=True).attendance["train"].answered["site-3"] == 4


def test_a_site_cannot_be_left_out_where_two_totals_would_give_it_away(sites):
    sites.events = {4: lambda: sites.offline.add("site-4")}
    with pytest.raises(RunError, match="offline"):
        sites.train(**PLAIN | FEW)
    with pytest.raises(RunError, match="site-4 cannot leave here"):
        sites.train(resume=True, without=["site-4"])


def test_the_one_site_that_refuses_cannot_be_had_by_subtraction(sites):
    for name in sites.enrolled:
        sites.set_policy(name, refuse=["mixtures", "explanations", "own_scores"] * (name == "site-1"))
    summary = sites.train(**QUICK | FEW | {"top_k": 2})
    unmasked = {asked.header["question"] for _, kind, asked, _ in sites.replies if kind is Unmask}
    refused = {
        kind.unpack(asked.header, asked.arrays).identity() for _, kind, asked, reply in sites.replies if reply.fault
    }
    assert (len(refused) > 1, refused & unmasked, summary.sites) == (True, set(), [])
    assert {"There are no mixtures", "No retraining on the top 2"} <= {
        re.split("[,:]", notice)[0] for notice in summary.notices
    }


def test_a_round_that_may_go_on_without_a_site_holds_no_counts(sites):
    summary = sites.train(**QUICK | FEW)
    assert [scores.validation_accuracy is None for scores in summary.models[0].rounds] == [True, True, False, False]
    with pytest.raises(InputError, match="participation: totals of changing sets"):
        resolve_settings({"masking": True, "participation": 0.6})


def test_a_reply_less_its_own_mask_is_still_noise(sites):
    sites.train(**PLAIN | FEW | {"rounds": 1})
    own = [(kind, asked, reply) for name, kind, asked, reply in sites.replies if name == "site-1"]
    place = [kind for kind, _, _ in own].index(Census)
    (_, asked, census), (_, _, unmasking) = own[place : place + 2]
    vector = rings.flatten(rings.rings_for(Census(**asked.header).reply, None), census.arrays)
    left = vector - secure_aggregation.mask(bytes.fromhex(unmasking.header["own_seed"]), len(vector))
    assert (np.abs(left.view(np.int64)) > 2**40).mean() > 0.99


def test_a_site_helps_to_unmask_a_question_for_one_cohort_only_even_after_a_restart(tmp_path):
    own_keys, question = {name: keys.new_key() for name in "abcd"}, Headcount(classes=2)
    peers = {name: keys.public_pem(key.public_key()) for name, key in own_keys.items()}
    wire = rings.rings_for(question.reply, None)
    answer = Envelope(arrays={name: np.ones(each.shape, np.int64) for name, each in question.reply.items()})

    def aggregator(name):
        return SecureAggregationClient(name, own_keys[name], FolderStore(tmp_path / name))

    def unmask(answered):
        offers = {name: Offer(**aggregator(name).shake(MakeOffer(peers=peers)).header) for name in peers}
        mask_keys = {name: offer.mask_key for name, offer in offers.items()}
        cohort = MaskWith(
            peers=peers, mask_keys=mask_keys, signatures={name: offer.signature for name, offer in offers.items()}
        )
        shares = {
            name: aggregator(name).masked(question, wire, cohort, lambda: answer).header["shares"] for name in peers
        }
        assert aggregator("a").masked(question, wire, cohort, lambda: answer).fault == "stale"
        shares |= {name: offer.shares for name, offer in offers.items() if name not in answered}
        request = Unmask(
            peers=peers,
            question=question.identity(),
            step="step",
            mask_keys=mask_keys,
            answered=tuple(answered),
            shares=shares,
        )
        return aggregator("d").shake(request).header

    # The late reply of d stays masked, since d keeps its own seed.
    assert unmask("abc")["own_seed"] is unmask("abc")["own_seed"] is None
    with pytest.raises(RunError, match="for a, b, c, and for no others"):
        unmask("abcd")
    with pytest.raises(RunError, match="a cohort of 3 sites, not 2"):
        unmask("ab")


def test_a_peer_that_is_not_pinned_is_refused(sites):
    sites.train(**PLAIN | FEW | {"rounds": 1})
    sites.keys["site-4"] = keys.new_key()
    (sites.home / "site-4" / "peers.toml").unlink()
    sites.restart("site-4")
    with pytest.raises(RunError, match="site-1, site-2, site-3: it has not pinned site-4"):
        sites.train(out="second", **PLAIN | FEW)


def test_masking_is_on_in_a_deployment_of_three_and_a_smaller_one_needs_each_sites_consent(sites):
    assert [resolve_settings({"engine": "deployment", "sites": count}).masking for count in (2, 3)] == [False, True]
    sites.masking = False
    with pytest.raises(InputError, match=r"site-1: .*accept_unmasked"):
        sites.train(**PLAIN | FEW)
