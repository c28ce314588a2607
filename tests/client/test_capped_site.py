"""Whether a site with `most_epsilon` answers, and with what words it refuses, must not depend on its rows."""

import numpy as np
import pandas as pd
import pytest

from fedsharc.client.real_site import RealSite
from fedsharc.client.site_files import SiteFiles
from fedsharc.data.layouts.layout import load_layout
from fedsharc.features.category_encoder import CategoryEncoder
from fedsharc.features.histograms import Bins
from fedsharc.privacy.accounting import Budget
from fedsharc.privacy.keys import new_key
from fedsharc.server.configuration import resolve_settings
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.dp import NoisedCounts, NoisedHistograms
from fedsharc.shared.run_config import new_run_id, run_config_of

RELEASE = {"budget": Budget(epsilon=8, delta=1e-6), "noise": 30}
COLUMNS = len(load_layout("ciciot2023-39").kept_columns(False))


@pytest.fixture
def neighbours(traffic, tmp_path):
    """Sites with the same benign rows, and each but the first with one more row."""
    benign, odd = traffic[traffic.Label == "BenignTraffic"][:60], traffic[-1:].assign(Rate=1e9)
    extras = [odd[:0], *(odd.assign(Label=label) for label in ("XSS", "Web", "Teardrop", "Bengin"))]
    sites = []
    for index, extra in enumerate(extras):
        (folder := tmp_path / str(index)).mkdir()
        pd.concat([benign, extra]).to_parquet(folder / "rows.parquet")
        (folder / "policy.toml").write_text("most_epsilon = 100\naccept_unmasked = true")
        sites.append(RealSite("a", SiteFiles(data=str(folder / "rows.parquet")), folder, new_key()))
    return sites


def outcome(sites, question, terms):
    """That of all the sites, which must be one."""
    asked = (Envelope.of(question) if question else Envelope()).replace(terms=terms.model_dump())
    (found,) = {
        (reply.fault, reply.reason, repr(reply.header))
        for reply in (site.respond(question and type(question), asked) for site in sites)
    }
    return found[0]


def new_terms(**changes):
    return run_config_of(resolve_settings({"epsilon": 8}), new_run_id()).replace(**changes)


@pytest.mark.parametrize("changes", [{"leave_out": ("Web",)}, {"split_seed": 1}, {"task": "binary"}])
def test_a_second_greeting_on_other_terms_fails_at_every_site(neighbours, changes):
    assert outcome(neighbours, None, terms := new_terms()) is None
    assert outcome(neighbours, None, terms.replace(**changes)) == "failed"
    assert outcome(neighbours, None, terms.replace(attempt="again")) is None


def test_nor_does_a_run_from_before_the_configuration_was_kept_show_which_classes_there_are(neighbours, tmp_path):
    outcome(neighbours, None, terms := new_terms())
    for file in tmp_path.glob("*/runs/*/config"):
        file.unlink()
    assert outcome(neighbours, None, terms.replace(leave_out=("Web",))) is None


@pytest.mark.parametrize("changes", [{"leave_out": ("Benign",)}, {"task": "fine"}, {"task": "binary"}])
def test_terms_that_leave_no_rows_or_do_not_suit_a_label_are_answered(neighbours, changes):
    classes = len(load_layout("ciciot2023-39").classes(changes.get("task", "category")))
    assert outcome(neighbours, None, terms := new_terms(**changes)) is None
    assert outcome(neighbours, NoisedCounts(classes=classes, **RELEASE), terms) is None


def test_keep_rates_for_some_classes_only_are_refused(neighbours):
    assert outcome(neighbours, NoisedCounts(classes=8, **RELEASE), new_terms(keep_rates=(1,))) == "refused"


def test_a_release_that_some_rows_would_fail_fails_everywhere(neighbours):
    def histograms(cuts=(1, 2), **fields):
        bins = Bins(cuts=np.tile(np.array(cuts, np.float32), (COLUMNS, 1)), **fields)
        return NoisedHistograms(classes=("Benign", "Web"), bins=bins, **RELEASE)

    # As a category, a rate of a million is an index past the table.
    as_category = CategoryEncoder(places=(None,) * 3 + (np.zeros(10**6, np.uint8),) + (None,) * (COLUMNS - 4))
    assert outcome(neighbours, histograms(), terms := new_terms()) is None
    assert outcome(neighbours, histograms(orders=as_category), terms) == "failed"
    assert outcome(neighbours, histograms(cuts=(2, 1)), terms) == "failed"
    assert outcome(neighbours, NoisedCounts(classes=8, **RELEASE | {"noise": 1e6}), terms) is None
