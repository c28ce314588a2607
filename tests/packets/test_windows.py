import numpy as np
import pandas as pd
import pytest

from fedsharc.packets.records import ACK, PACKET, SYN
from fedsharc.packets.windows import main_packets, summarise_windows


def test_two_windows_by_hand():
    # A SYN to port 443, its SYN-ACK, a DNS query and an ARP frame; then one later fragment of UDP.
    fields = {
        "time": np.array([0, 5, 10, 20, 50]) * 10**8,
        "length": np.array([60, 60, 100, 60, 1000]),
        "is_arp": np.array([0, 0, 0, 1, 0], bool),
        "is_later_fragment": np.array([0, 0, 0, 0, 1], bool),
        "protocol": np.array([6, 6, 17, 0, 17]),
        "time_to_live": np.array([64, 128, 64, 0, 64]),
        "header_length": np.array([20, 32, 8, 0, 0]),
        "tcp_flags": np.array([SYN, SYN | ACK, 0, 0, 0]),
        "source_port": np.array([40000, 443, 40001, 0, 0]),
        "destination_port": np.array([443, 40000, 53, 0, 0]),
        "source_low": np.array([8, 9, 9, 7, 1]),
        "destination_low": np.array([9, 8, 5, 9, 2]),
    }
    packets = np.zeros(5, PACKET)
    for name, values in fields.items():
        packets[name] = values
    first, last = pd.DataFrame(summarise_windows(packets, 4)).to_dict("records")
    sizes = {"Tot sum": 280, "Min": 60, "Max": 100, "AVG": 70, "Tot size": 70, "Std": 20, "Variance": 400}
    flags = {"syn_flag_number": 0.5, "ack_flag_number": 0.25, "syn_count": 2, "ack_count": 1}
    kinds = {"HTTPS": 0.5, "DNS": 0.25, "TCP": 0.5, "UDP": 0.25, "ARP": 0.25, "IPv": 0.75, "LLC": 0.75}
    others = {"Header_Length": 15, "Protocol Type": 6, "Time_To_Live": 64, "Rate": 2, "IAT": 0.5, "Number": 4}
    assert {name: value for name, value in first.items() if value} == pytest.approx(sizes | flags | kinds | others)
    assert (last["Number"], last["Rate"], last["UDP"], last["Protocol Type"], last["IAT"]) == (1, np.inf, 0, 17, 3)
    assert np.isnan(last["Std"])
    # 9 sends the most, but not to the main destination.
    sources, destinations = main_packets(packets, 4)
    assert (packets["source_low"][sources].tolist(), packets["destination_low"][destinations].tolist()) == (
        [7, 1],
        [9, 2],
    )
    packets["time"] = np.array([20, 5, 10, 0, 15]) * 10**8
    disordered = summarise_windows(packets, 4)
    assert (disordered["Rate"][0], disordered["IAT"].tolist()) == (2, [0.5, 1.5])
