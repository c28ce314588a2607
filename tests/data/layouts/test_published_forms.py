"""Made-up rows in the shapes in which datasets are published, and in which copies of them go round."""

import numpy as np
import pandas as pd
import pytest

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import load_layout
from fedsharc.detection.drift import Ranges
from fedsharc.server.configuration import resolve_settings
from fedsharc.simulations.assignment import assign
from tests.data.layouts.test_layouts import made_up
from tests.tables import contents, detect, inspected, read, sensor_export

TREE = {"model": "tree", "sites": 2, "selector": "none", "top_k": 0}


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="rows.csv", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(tmp_path / name, **{"index": False} | options)
        return tmp_path / name

    return save


def sites_of(path):
    assignment = assign(resolve_settings({"data": str(path), "partition": "column"}))
    return dict(zip(assignment.names, np.bincount(assignment.sites).tolist(), strict=True))


def zeek_log(labels):
    fields = ["ts", "uid", "id.orig_h", "id.resp_h", *load_layout("iot-23").columns, "tunnel_parents"]
    lines = [r"#separator \x09", "#path\tconn", "#fields\t" + "\t".join(fields) + "   label   detailed-label"]
    for row, label in enumerate(labels):
        cells = f"{1.6e9 + row} C{row} 10.0.0.1 10.0.0.2 {row} 23 tcp - - - {row} S0 0 S 1 40 0 0 (empty)"
        lines.append(cells.replace(" ", "\t") + "   " + label.replace(" ", "   "))
    return "\n".join([*lines, "#close\t2020-01-01", ""])


def test_a_sibling_with_new_labels_keeps_every_row_and_its_familys_identifiers(saved):
    found = inspected(saved(made_up("nf-bot-iot-v2").assign(Attack=["Benign", "DoS", "Cryptojacking", "Wiper"] * 15)))
    assert (found.layout, found.classes) == ("custom", dict.fromkeys(["Benign", "DoS", "Cryptojacking", "Wiper"], 15))
    assert {"IPV4_SRC_ADDR", "L4_DST_PORT", "Label"} <= found.dropped.keys()
    assert inspected(saved(made_up("nf-bot-iot-v2").assign(Attack=["ok", "Wiper"] * 30))).rows == 60
    assert inspected(saved(made_up("nf-bot-iot-v2").drop(columns="Attack").assign(Label=[0, 1] * 30))).benign == "0"


@pytest.mark.parametrize("spelling", [0, -1])
def test_other_spellings_of_the_columns_give_the_same_rows_and_predictions(saved, tmp_path, spelling):
    rows = made_up("cse-cic-ids2018", 900).drop(columns=["Src Port", "Dst Port", "Flow ID"])
    names = {name: group[spelling] for group in load_layout("cse-cic-ids2018").synonyms for name in group}
    original, copy = saved(rows, "a.csv"), saved(rows.rename(columns=names), "b.csv")
    assert contents(read(copy)) == contents(read(original))
    model = fedsharc.simulate(original, out=tmp_path / "run", **TREE).model
    assert (model.predict_proba(pd.read_csv(copy)) == model.predict_proba(rows)).all()


def test_a_wider_table_keeps_its_own_columns_and_screens_them(saved):
    rng = np.random.default_rng(1)
    own = {name: rng.random(60) for name in ("sTtl", "dTtl", "TcpRtt", "SynAck", "SrcRate", "DstRate")}
    labels = ["flow=From-Botnet-V42-UDP-DNS", "flow=To-Background-CVUT-Proxy", "flow=From-Normal-V42-Grill"] * 20
    found = inspected(saved(made_up("ctu-13").assign(**own, peer="10.0.0.1", Label=labels), "a.binetflow"))
    assert (found.classes, own.keys() <= set(found.features)) == ({"Normal": 40, "Botnet": 20}, True)
    assert found.dropped["peer"] == "looks like an address"


def test_any_number_of_ctu_13s_labels_comes_to_three(saved):
    rows = made_up("ctu-13", 2000).assign(Label=[f"flow=From-Botnet-V{row}-TCP" for row in range(2000)])
    assert inspected(saved(rows)).labels == {"Botnet": 2000}


def test_bot_iot_without_a_header_has_its_fine_labels_from_two_columns(saved, tmp_path):
    header = list(load_layout("bot-iot").header)
    rows = made_up("bot-iot").assign(category=["DoS", "DDoS", "Normal"] * 20, subcategory=["TCP", "TCP", "Normal"] * 20)
    saved(rows.assign(sport=["0x0303", "", "80"] * 20, dport="login")[header], "Dataset_1.csv", header=False)
    (tmp_path / "Dataset_Feature_Names.csv").write_text(",".join(header) + "\n")
    assert inspected(tmp_path, task="fine").classes == {"DoS-TCP": 20, "DDoS-TCP": 20, "Normal": 20}
    dataset = read(tmp_path, keep_artefacts=True)
    np.testing.assert_array_equal(dataset.values(dataset.tables[0].segments[0])["sport"][:3], [771, np.nan, 80])


def test_zeeks_labelled_logs_are_tables_and_their_scenarios_are_sites(tmp_path):
    labels = ["Benign -", "Malicious Okiru", "Malicious -", "benign From_a_printer"]
    for scenario, copies in (("CTU-IoT-Malware-Capture-1-1", 20), ("CTU-Honeypot-Capture-7-1/Somfy-01", 30)):
        (folder := tmp_path / scenario / "bro").mkdir(parents=True)
        (folder / "conn.log.labeled").write_text(zeek_log(labels * copies))
        (folder / "dns.log").write_text("#fields\tts\tquery\n1\ta\n")
    found = inspected(tmp_path)
    assert (found.classes, found.left_out) == ({"Benign": 100, "Okiru": 50, "Malicious": 50}, {})
    assert inspected(tmp_path, label="label").classes == {"Benign": 100, "Malicious": 100}
    assert sites_of(tmp_path) == {"CTU-Honeypot-Capture-7-1": 120, "CTU-IoT-Malware-Capture-1-1": 80}


def test_a_labelled_log_in_json_reads_as_its_table(saved, tmp_path):
    rows = made_up("iot-23")
    rows.to_json(tmp_path / "conn.json", orient="records", lines=True, double_precision=15)
    assert contents(read(tmp_path / "conn.json")) == contents(read(saved(rows)))


@pytest.mark.parametrize(
    "files",
    [
        ["1.benign", "1.mirai.udp", "2.benign", "2.gafgyt.udp"],
        ["1/benign_traffic", "1/mirai_attacks/udp", "2/benign_traffic", "2/gafgyt_attacks/udp"],
    ],
)
def test_n_baiots_files_name_their_labels_and_devices(saved, tmp_path, files):
    for place, name in enumerate(files):
        saved(made_up("n-baiot", 160).drop(columns="label")[place::4], f"{name}.csv")
    saved(pd.DataFrame({"DeviceID": [1, 2], "DeviceName": ["bell", "camera"]}), "device_info.csv")
    assert inspected(tmp_path).labels == {"Benign": 80, "mirai_udp": 40, "gafgyt_udp": 40}
    assert sites_of(tmp_path) == {"1": 80, "2": 80}


def test_ciciomt_has_its_official_split(saved, tmp_path):
    for name in ("train/TCP_IP-DDoS-ICMP3_train", "train/Benign_train", "test/MQTT-DDoS-Publish_Flood_test"):
        saved(made_up("ciciomt2024", 10).drop(columns="label"), f"attacks/CSV/{name}.pcap.csv")
    saved(made_up("ciciomt2024", 10).drop(columns="label"), "profiling/CSV/Idle.pcap.csv")
    dataset = read(tmp_path)
    assert contents(dataset)[1][::10] == ["Benign", "TCP_IP-DDoS-ICMP", "MQTT-DDoS-Publish_Flood"]
    assert dataset.first_given_test_row == 20


def test_a_file_that_a_download_would_ignore_counts_elsewhere(saved, tmp_path):
    saved(sensor_export(50), "features.csv"), saved(sensor_export(30), "more.csv")
    assert inspected(tmp_path, label="verdict").rows == 80


def test_own_files_may_name_their_labels(saved, tmp_path):
    for name, rows in {"normal_1": 10, "benign_monday": 20, "port-scan": 40, "attack": 5}.items():
        saved(sensor_export(rows).drop(columns="verdict"), f"{name}.csv")
    assert inspected(tmp_path).classes == {"port scan": 40, "benign": 30, "attack": 5}


def test_an_empty_label_is_benign_only_where_something_says_so(saved, tmp_path):
    rows = sensor_export().replace("normal", "")
    unlabelled = (rows.verdict == "").sum()
    found = inspected(saved(rows), label="verdict")
    assert found.left_out == {"no label": unlabelled} and "If they are benign" in found.notes[-1]
    (layout := tmp_path / "own.TOML").write_text('label_column = "verdict"\nbenign = "Fine"\nlabels.Fine = [""]')
    assert inspected(saved(rows), layout=str(layout)).classes["Fine"] == unlabelled
    found = inspected(saved(rows.assign(is_attack=(rows.verdict != "") * 1)), label="verdict")
    assert (found.classes[found.benign], "is_attack" in found.dropped) == (unlabelled, True)
    late = rows.assign(is_attack=(rows.verdict != "") | (rows.index > 800))
    assert inspected(saved(late), label="verdict").left_out == {"no label": unlabelled}


def test_a_recurring_word_among_many_numbers_is_a_missing_value(saved):
    rows = sensor_export().astype(str)
    rows.loc[::30, "size"] = "unknown"
    assert inspected(saved(rows), label="verdict").missing == {"size": 30}


def test_a_line_of_units_is_left_out_and_a_huge_last_row_is_not(traffic, saved):
    rows = traffic[:40].astype(object)
    rows.iloc[0], rows.iloc[-1] = ["ms"] * 39 + [""], [1e9] * 39 + ["XSS"]
    assert inspected(saved(rows)).left_out == {"line of units": 1}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_columns_type_follows_from_all_its_values(saved, tmp_path, suffix):
    rows = sensor_export().assign(method="0.0", port=np.arange(900) * 7 % 500).astype({"port": str})
    rows.loc[800, ["method", "port"]] = ["GET", "_printer._tcp.local"]
    rows.loc[::2, "method"] = rows.method[::2].replace("0.0", "0")
    rows = rows.rename(columns={"port": "src_port"})
    getattr(rows, f"to_{suffix}")(file := tmp_path / f"rows.{suffix}", index=False)
    dataset = read(file, label="verdict")
    assert ("method" in dataset.layout.categorical, "src_port" in dataset.dropped) == (True, True)
    assert len(set(dataset.values(dataset.tables[0].segments[0])["method"])) == 2


def test_all_faults_of_all_files_are_reported_at_once(saved, tmp_path):
    rows = sensor_export().astype(str)
    rows.loc[[700, 710], "size"], rows.loc[5, "noise"] = "12 kB", "oops"
    saved(rows, "a.csv")
    (tmp_path / "b.csv").write_text(sensor_export(9).to_csv(index=False).replace("\n", "\n1,2\n", 1))
    with pytest.raises(InputError) as raised:
        read(tmp_path, label="verdict")
    places = [line.removeprefix(f"{tmp_path}/").split(":")[0] for line in str(raised.value).splitlines()]
    assert places == ["a.csv, line 702", "a.csv, line 7", "b.csv, line 2"]
    assert "1 more like it" in str(raised.value)


@pytest.mark.parametrize("word", ["Total", ""])
def test_a_totals_row_is_no_traffic(run, traffic, saved, word):
    rows = traffic[:40].drop(columns="Label")
    totals = rows.sum().to_frame().T.astype(object)
    totals.iloc[0, 0] = word
    found = detect(run.model, saved(pd.concat([rows, totals])), None)
    assert (found.rows, found.left_out) == (40, {"totals row": 1})


@pytest.mark.parametrize("seed", range(3))
def test_no_training_row_is_far_and_the_range_shows_no_extreme(tmp_path, seed):
    rng, rows = np.random.default_rng(seed), sensor_export()
    tails = {
        "size": rng.lognormal(0, 4, 900),
        "noise": rng.standard_cauchy(900),
        "gap": rng.exponential(1, 900).round(2),
    }
    run = fedsharc.simulate(rows := rows.assign(**tails), label="verdict", out=tmp_path, **TREE)
    training = rows.iloc[pd.read_parquet(tmp_path / "partition.parquet").query("part == 'train'").row]
    ranges = Ranges.of_training(run.model.bundle.profile)
    values = training.assign(service=0)[run.model.feature_names_in_].to_numpy(np.float32)
    assert not ranges.are_far(values).any()
    assert ranges.are_far(30 * np.nanmax(values, axis=0, keepdims=True)).all()
    assert not np.isin(ranges.high, values.max(axis=0)).any()
