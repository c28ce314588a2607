import numpy as np
import pytest

import fedsharc
from fedsharc.client.site_models import SiteModels
from fedsharc.shared.messages.deployment import Deliver
from tests.federations import QUICK
from tests.real_sites import Sites
from tests.server.federation.test_resuming import FEW

SMALL = QUICK | FEW | {"top_k": 0, "sites": 3, "model": "mlp"}
SKEWED = {"partition": "classes", "classes_per_site": 3}


def test_personal_models_fit_their_site_and_ditto_stays_nearer_the_shared_one(traffic, tmp_path):
    moved, shared = {}, set()
    for method in ("head", "finetune", "ditto"):
        run = fedsharc.simulate(traffic, out=tmp_path / method, personalise=method, **SMALL | SKEWED)
        means = run.personal.groupby("model").mean(numeric_only=True)
        assert means.accuracy["personal"] > means.accuracy["shared"]
        assert means.unseen_recall["local only"] < 0.02 < means.unseen_recall["shared"]
        personal = fedsharc.load_model(run.path / "personal" / "site-1").bundle.model
        moved[method] = {name: own - run.model.bundle.model.weights[name] for name, own in personal.weights.items()}
        shared.add(run.model.bundle.fingerprint())
    assert len(shared) == 1
    assert {name for name, change in moved["head"].items() if change.any()} == {"output.weight", "output.bias"}
    distance = {method: sum(np.square(change).sum() for change in own.values()) for method, own in moved.items()}
    assert 0 < distance["ditto"] < distance["finetune"] / 2


def test_a_real_sites_personal_model_waits_there_and_nothing_of_it_is_sent(traffic_files, tmp_path):
    sites = Sites(traffic_files[0], tmp_path, **SKEWED)
    assert sites.train(personalise="head", **SMALL).personal == []
    models = SiteModels(tmp_path / "site-1")
    outcomes = [models.verdict(folder.name).outcome for folder in (tmp_path / "site-1" / "models").iterdir()]
    assert (len(outcomes), outcomes.count("personal")) == (2, 1)
    receipts = [reply for _, kind, _, reply in sites.replies if kind is Deliver]
    assert len(receipts) == 3
    assert not any(reply.arrays or "personal" in repr(reply) for reply in receipts)


@pytest.mark.parametrize("settings", [{"model": "boosting"}, {"epsilon": 3}])
def test_it_is_refused_where_it_cannot_work(traffic, settings):
    with pytest.raises(fedsharc.InputError, match="personalise"):
        fedsharc.simulate(traffic, personalise="head", **settings)
