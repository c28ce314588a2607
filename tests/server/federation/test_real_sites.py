"""What a run does when real sites come and go, and what their policies decide."""

import json

import numpy as np
import pandas as pd
import pytest

import fedsharc
from fedsharc.client.real_site import RealSite
from fedsharc.client.site_files import SiteFiles
from fedsharc.core import rings, sums
from fedsharc.core.errors import InputError, RunError
from fedsharc.privacy.keys import new_key
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.federation.agreement import check_site_info
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.evaluation import Explain
from fedsharc.shared.messages.survey import MixtureStep
from fedsharc.shared.run_config import new_run_id, run_config_of
from tests.federations import BOOSTING, PLAIN, QUICK
from tests.real_sites import Sites
from tests.tables import sensor_export

FEW = {"fixed_features": ["Rate", "AVG", "HTTP", "Time_To_Live"], "top_k": 0, "rounds": 4, "sites": 3}
NAMES = ["site-1", "site-2", "site-3"]


@pytest.fixture
def sites(traffic_files, tmp_path):
    return Sites(traffic_files[0], tmp_path)


@pytest.mark.parametrize("method", [BOOSTING, PLAIN | {"strategy": "scaffold"}], ids=["boosting", "scaffold"])
def test_with_a_cap_and_restarts_they_give_the_simulations_model(sites, traffic_files, tmp_path, method):
    settings = method | FEW | {"class_cap": 100}
    simulated = fedsharc.simulate(traffic_files[0], out=tmp_path / "simulated", **settings)
    sites.events = dict.fromkeys((9, 10, 16), lambda: sites.restart("site-2"))
    summary = sites.train(**settings)
    assert summary.data.set_aside == simulated.summary.data.set_aside != {}
    assert {sites.model(holder) for holder in ("run", *NAMES)} == {sites.model("simulated")}
    assert summary.data.origin.synthetic == simulated.summary.data.origin.synthetic


def test_rounds_go_on_with_a_quorum_and_the_summary_says_who_took_part(sites):
    sites.events = {8: lambda: sites.offline.add("site-3"), 10: sites.offline.clear}
    summary = sites.train(**PLAIN | FEW)
    assert summary.attendance["train"].answered == {"site-1": 4, "site-2": 4, "site-3": 2}
    assert "site-3 was left out of at least one round: it is offline." in summary.notices


@pytest.mark.parametrize(("method", "gone_after"), [(QUICK, 3), (BOOSTING, 15)], ids=["survey", "mid-tree"])
def test_other_exchanges_wait_for_all_then_stop_until_the_site_is_left_out(sites, method, gone_after):
    sites.events = {gone_after: lambda: sites.offline.add("site-3")}
    with pytest.raises(RunError, match=r"site-3: it is offline.\n.*--resume"):
        sites.train(**method | FEW)
    summary = sites.train(resume=True, without=["site-3"])
    assert list(summary.attendance["evaluate"].answered) == ["site-1", "site-2"]
    # The step that the site left in was done again, so no total is of two different sets of sites.
    for stage in summary.attendance.values():
        assert stage.answered.get("site-3", 0) in (0, 6, stage.exchanges)
    assert summary.scores.macro_f1 > 0.3


@pytest.mark.parametrize("method", [PLAIN, BOOSTING], ids=["network", "boosting"])
def test_a_site_that_is_enrolled_late_joins_even_with_classes_that_the_model_lacks(traffic_files, tmp_path, method):
    sites = Sites(traffic_files[0], tmp_path, partition="classes", classes_per_site=3)
    sites.enrolled.remove("site-3")
    sites.events = {9: lambda: sites.enrolled.append("site-3")}
    summary = sites.train(**method | FEW)
    assert 0 < summary.attendance["train"].answered["site-3"] < summary.attendance["train"].exchanges
    assert any(notice.startswith("site-3 joined in the stage 'train'") for notice in summary.notices)
    assert any(notice.startswith("No training rows") for notice in summary.notices)
    assert sites.model("site-3") == sites.model()


def test_changed_rows_stop_the_run(sites):
    def change():
        file = sites.home / "rows" / "train" / "site-1.parquet"
        pd.read_parquet(file)[5:].to_parquet(file)
        sites.restart("site-1")

    sites.events = {3: change}
    with pytest.raises(RunError, match=r"site-1: its rows.* changed after this run began"):
        sites.train(**PLAIN | FEW)


def test_by_default_a_site_keeps_its_scores_and_single_updates_to_itself(sites):
    with pytest.raises(InputError, match="site-1, site-2, site-3: its policy refuses `single_updates`"):
        sites.train(**PLAIN | FEW | {"strategy": "median"})
    for name in NAMES:
        sites.set_policy(name, refuse=["own_scores"] * (name != "site-2"))
    assert [site.name for site in sites.train(**PLAIN | FEW | {"strategy": "median"}).sites] == ["site-2"]


@pytest.mark.parametrize("refusing", [["site-1"], NAMES])
def test_a_run_goes_on_without_the_mixtures_of_sites_that_refuse_them(sites, refusing):
    for name in refusing:
        sites.set_policy(name, refuse=["mixtures", "own_scores"])
    summary = sites.train(**QUICK | FEW)
    assert not [
        reply for name, kind, _, reply in sites.replies if kind is MixtureStep and name in refusing and reply.arrays
    ]
    assert any(notice.startswith("There are no mixtures") for notice in summary.notices) == (refusing == NAMES)


def test_no_statistic_rests_on_fewer_rows_than_the_policy_allows(sites):
    sites.set_policy("site-1", fewest_rows=40)
    sites.train(**QUICK | FEW)

    def decoded(expected, asked, reply):
        return sums.decode(expected, rings.widen(rings.rings_for(expected, rings.Pool(**asked.pool)), reply.arrays))

    counts = {
        name: np.concatenate(
            [
                array
                for site, kind, asked, reply in sites.replies
                if site == name and kind in (MixtureStep, Explain)
                for key, array in decoded(asked.open(kind).reply, asked, reply).items()
                if key.startswith("rows")
            ]
        ).round(3)
        for name in NAMES[:2]
    }
    assert counts["site-1"][counts["site-1"] > 0].min() >= 40 > counts["site-2"][counts["site-2"] > 0].min()


def test_a_site_logs_each_reply(sites):
    sites.train(**PLAIN | FEW)
    lines = [json.loads(line) for line in (sites.home / "site-1" / "sent.jsonl").read_text().splitlines()]
    assert [line["bytes"] for line in lines] == [
        len(reply.to_bytes()) for name, *_, reply in sites.replies if name == "site-1"
    ]
    assert (lines[0]["text"]["site"], lines[2]["arrays"]["rows"]) == ("site-1", [3, 8])


def greeting_of(site, **changes):
    terms = run_config_of(resolve_settings({}), new_run_id()).model_dump() | changes
    return site.respond(None, Envelope(terms=terms))


def test_an_error_that_quotes_a_cell_stays_at_the_site(sites, traffic, tmp_path, caplog):
    traffic.astype({"Rate": object}).assign(Rate=["secret", *traffic.Rate[1:]]).to_csv(tmp_path / "bad.csv")
    reply = greeting_of(RealSite("a", SiteFiles(data=str(tmp_path / "bad.csv")), sites.home / "site-1", new_key()))
    assert (reply.fault, b"secret" in reply.to_bytes(), "secret" in caplog.text) == ("failed", False, True)


def test_labels_that_were_found_in_the_rows_are_not_sent(sites, tmp_path, caplog):
    sensor_export().rename(columns={"verdict": "label"}).to_csv(tmp_path / "own.csv")
    reply = greeting_of(RealSite("a", SiteFiles(data=str(tmp_path / "own.csv")), sites.home / "site-1", new_key()))
    assert (reply.fault, reply.header, "inspect --save-layout" in caplog.text) == ("failed", {}, True)


@pytest.mark.parametrize("terms", [{"run": "../../escape"}, {"data": "other.csv"}, {"strategy": "code.py"}])
def test_the_coordinator_can_name_no_path_and_no_code(sites, terms):
    assert greeting_of(sites.sites["site-1"], **terms).fault == "failed"
    assert {file.name for file in (sites.home / "site-1").iterdir()} == {"policy.toml", "sent.jsonl"}


def test_another_release_is_refused_only_for_what_differs(sites):
    site = sites.sites["site-1"]
    assert not greeting_of(site, version="99.0").fault
    assert "lacks this run's `novelty`" in greeting_of(site, version="99.0", novelty=1).reason
    assert "the other side 99.0, with protocol 7" in greeting_of(site, version="99.0", protocol=7).reason
    later = (reply := greeting_of(site)).header | {"version": "99.0", "novelty": 1}
    check_site_info(reply.replace(header=later))
    with pytest.raises(fedsharc.RunError, match="with protocol 7"):
        check_site_info(reply.replace(header=later | {"protocol": 7}))


def test_a_refusal_ends_the_wait_for_an_absent_site(sites):
    sites.set_policy("site-1", accept_unmasked=False)
    sites.offline = {"site-3"}
    with pytest.raises(fedsharc.InputError, match="site-1: the coordinator would see"):
        sites.train(**QUICK | {"sites": 3}, deadline=3600)
    assert any(note.startswith("site-1: the coordinator would see") for note in sites.notes)


def test_another_edition_is_refused_with_the_differences(sites, real_data):
    other = SiteFiles(data=str(real_data / "ciciot2023-46-csv"))
    sites.sites["site-1"] = RealSite("site-1", other, sites.home / "site-1", new_key())
    with pytest.raises(InputError, match=r"site-1: reads ciciot2023-46 rows, and site-2 reads ciciot2023-39. It lacks"):
        sites.train(**PLAIN | FEW)
