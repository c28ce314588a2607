import base64
import re

import fedsharc
from fedsharc.reports import run_plots
from fedsharc.reports.pages import render_run_report
from fedsharc.server.configuration import resolve_settings


def test_the_report_is_self_contained_and_shows_both_models(run, traffic_files):
    page = run.report.read_text(encoding="utf-8")
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^#][^"]*)"', page)} == {"data:"}
    assert page.count("<img") == 5 + 3 * len(run.summary.models)
    for model in run.summary.models:
        assert f"{model.scores.macro_f1:.3f}" in page
    assert "still shows in the other columns" in page
    assert "the window size, which the publishers chose by label" in page
    assert str(traffic_files[0].parent) not in page


def test_every_panel_is_also_a_pdf_and_an_svg_of_column_width(tmp_path, saved_figures):
    run = fedsharc.simulate(out=tmp_path, model="tree", sites=2, selector="none", top_k=0)
    pdfs = sorted((run.path / "figures").glob("*.pdf"))
    assert len(pdfs) == 2 + 1 + 2 + 3 + 3
    for pdf in pdfs:
        assert re.search(rb"/MediaBox \[ 0 0 252 ", pdf.read_bytes()) and b"/Type3" not in pdf.read_bytes()
        assert re.search('width="252pt".*on synthetic traffic', pdf.with_suffix(".svg").read_text(), re.DOTALL)


def test_a_users_text_stays_text(run):
    text = r"<script>alert(1)</script> $\broken{$"
    sites = [site.replace(name=text) for site in run.summary.sites]
    page = render_run_report(run.summary.replace(notices=[text], sites=sites), resolve_settings({}))
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page


def test_names_in_other_scripts_stay_text_without_a_warning(run, recwarn):
    url = run_plots.confusion(
        run.scores.replace(per_class=dict.fromkeys("端口扫描攻击正常", run.scores.per_class["Benign"]))
    )
    assert ">端</text>" in base64.b64decode(url.partition(",")[2]).decode()
    assert not recwarn
