import io
import math

import dpkt
import pandas as pd
import pytest

from fedsharc.core.errors import InputError
from fedsharc.packets.devices.features import feature_names
from fedsharc.packets.devices.state import MAX_DEVICES
from tests import traffic
from tests.traffic import ACK, CAMERA, CLOUD, PHONE, PLUG, ROUTER, SYN, arp, capture_of, device_rows, tcp


def given(row):
    return {name: value for name, value in row[list(feature_names())].items() if value}


def test_a_row_by_hand():
    rows = device_rows(
        capture_of(traffic.connection(0, PLUG, CLOUD, 40000, 22), [(1, tcp(PLUG, CLOUD, 40001, 23, SYN))])
    )
    assert (rows.device.tolist(), rows.mac.tolist()) == ([PLUG], ["02:00:0a:00:00:02"])
    # Five frames of 54 bytes go out, one with 100 more, and four come back.
    sizes = {"packets": 5, "return_share": 0.8, "packet_size": 74, "unheard": 2, "syns": 2}
    attempts = {"attempts": 2, "failed": 1, "failed_share": 0.5, "closed": 1, "peers_out": 1}
    assert given(rows.iloc[0]) == pytest.approx(sizes | attempts | {"repeats": 1, "logins": 1, "ports": 2, "spread": 1})


def test_a_count_fades_over_a_minute_and_does_not_outlast_its_cause():
    later = [(time, tcp(PHONE, PLUG, 41000, port, SYN)) for time, port in ((60, 5000), (60.1, 5001), (90, 5002))]
    rows = device_rows(capture_of(traffic.port_scan(0, PHONE, PLUG, 100), later)).query("device == @PHONE")
    assert rows.ports.tolist() == pytest.approx([100, 100 / math.e + 2, 1], abs=0.01)


def test_no_address_or_version_of_ip_shows_in_the_features():
    def features(attacker, target):
        rows = device_rows(capture_of(traffic.port_scan(0, attacker, target)))
        assert set(rows.device) == {attacker, target}
        return rows[list(feature_names())].drop(columns="packet_size")

    for ends in (("2001:db8:1::4", "2001:db8:1::2"), ("203.0.113.4", "203.0.113.2")):
        pd.testing.assert_frame_equal(features(*ends), features(PHONE, PLUG))


def test_a_server_behind_the_router_is_no_device_unless_the_user_says_so():
    capture = capture_of(traffic.connection(0, "203.0.113.4", CLOUD, 40000, 443) * 3)
    assert set(device_rows(capture).device) == {"203.0.113.4"}
    assert set(device_rows(capture, ["198.51.100.0/24"]).device) == {CLOUD}
    with pytest.raises(InputError, match="--home-net: 'lan' is no network"):
        device_rows(capture, ["lan"])


def test_the_rows_do_not_depend_on_how_the_bytes_arrive():
    class Trickle(io.BytesIO):
        def read1(self, size=-1):
            return super().read1(997)

    capture = capture_of(traffic.ordinary(3), traffic.port_scan(70, PHONE, PLUG))
    pd.testing.assert_frame_equal(device_rows(Trickle(capture)), device_rows(capture))


def test_late_packets_count_now_and_a_clock_that_is_set_back_starts_afresh():
    late = [(time, tcp(PLUG, CLOUD, 40000, 443, ACK)) for time in (10, 7, 11, 12)]
    assert device_rows(capture_of(late, is_sorted=False)).packets.tolist() == [3, 1]
    scan = sorted(traffic.port_scan(0, PHONE, PLUG))
    rows = device_rows(capture_of(traffic.ordinary(1, 86400), scan, is_sorted=False))
    assert rows.time.iloc[-1] < rows.time.iloc[0]
    assert rows.ports.iloc[-1] == pytest.approx(300, rel=0.06)


def test_only_a_claim_to_anothers_address_is_one():
    known = [(0, arp(ROUTER, PLUG)), (0, arp(PHONE, ROUTER))]
    own = [(1 + turn / 10, arp(PHONE, destination, 2)) for turn in range(5) for destination in (PHONE, PLUG)]
    assert device_rows(capture_of(known, own)).claims.max() == 0
    forged = [(1 + turn / 10, arp(ROUTER, PLUG, 2, traffic.mac_of(PHONE))) for turn in range(5)]
    rows = device_rows(capture_of(known, forged)).set_index("device")
    assert (rows.conflicts[PHONE], rows.claims[PHONE], rows.conflicts[ROUTER]) == (5, 5, 0)


def test_neighbour_discovery_is_read_as_arp_is():
    router, phone, plug = (f"2001:db8:1::{number}" for number in (1, 4, 2))

    def discovery(source, kind, target):
        return traffic.frame(source, plug, dpkt.icmp6.ICMP6(type=kind, data=bytes(4) + traffic.packed(target)), ttl=255)

    known = [(0, discovery(router, 135, plug)), (0, discovery(phone, 135, plug))]
    rows = device_rows(capture_of(known, [(1, discovery(phone, 136, router))] * 5)).set_index("device")
    assert rows.conflicts.to_dict() == {router: 0, phone: 5}


def test_forged_sources_count_against_the_device_that_sends_them():
    flood = traffic.forged_flood(2, CLOUD, 1000, mac=traffic.mac_of(CAMERA), ttl=64)
    rows = device_rows(capture_of([(0, arp(CAMERA, ROUTER))], flood))
    assert (rows.device.tolist(), rows.syns.tolist()) == ([CAMERA] * 2, [0, 1000])


def test_more_forged_private_sources_than_there_is_room_for_leave_the_target_its_rows():
    probe = bytearray(tcp("10.1.0.0", PLUG, 2000, 80, SYN, ttl=50))
    flood = [(turn / 500, bytes(probe[:28] + turn.to_bytes(2) + probe[30:])) for turn in range(2 * MAX_DEVICES)]
    rows = device_rows(capture_of([(0, arp(PLUG, ROUTER))], flood, is_sorted=False))
    assert rows.query("device == @PLUG").syns.sum() == len(flood)
