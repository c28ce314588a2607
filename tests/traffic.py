"""Synthetic traffic of a small network for tests, as (seconds, frame). It owes nothing to the injected attacks."""

import io
import ipaddress
import struct

import dpkt
import numpy as np
import pyarrow as pa

from fedsharc.packets.capture import Capture
from fedsharc.packets.devices.extractor import Extractor
from fedsharc.packets.devices.features import as_table
from tests.captures import START, pcap

ROUTER, PLUG, CAMERA, PHONE, CLOUD = "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "198.51.100.7"
SYN, ACK, RST, FIN = dpkt.tcp.TH_SYN, dpkt.tcp.TH_ACK, dpkt.tcp.TH_RST, dpkt.tcp.TH_FIN


def packed(address):
    return ipaddress.ip_address(address).packed


def is_near(address):
    return address.startswith(("10.", "203.0.113.", "2001:db8:1:"))


def mac_of(address):
    return b"\x02\0" + packed(address if is_near(address) else ROUTER)[-4:]


def frame(source, destination, payload, mac=None, ttl=None):
    protocol = {dpkt.tcp.TCP: 6, dpkt.udp.UDP: 17, dpkt.icmp.ICMP: 1, dpkt.icmp6.ICMP6: 58}[type(payload)]
    ends, ttl = {"src": packed(source), "dst": packed(destination), "data": payload}, ttl or 50 + 14 * is_near(source)
    if ":" in source:
        kind, packet = 0x86DD, dpkt.ip6.IP6(nxt=protocol, hlim=ttl, plen=len(payload), **ends)
    else:
        kind, packet = 0x0800, dpkt.ip.IP(p=protocol, ttl=ttl, **ends)
    return mac_of(destination) + (mac or mac_of(source)) + struct.pack(">H", kind) + bytes(packet)


def tcp(source, destination, own, port, flags, size=0, **link):
    return frame(source, destination, dpkt.tcp.TCP(sport=own, dport=port, flags=flags, data=bytes(size)), **link)


def udp(source, destination, own, port, data=b"data"):
    return frame(source, destination, dpkt.udp.UDP(sport=own, dport=port, ulen=8 + len(data), data=data))


def arp(source, destination, op=1, mac=None):
    body = dpkt.arp.ARP(op=op, sha=mac or mac_of(source), spa=packed(source), tpa=packed(destination))
    return (b"\xff" * 6 if op == 1 else mac_of(destination)) + body.sha + b"\x08\x06" + bytes(body)


def lookup(time, client, name, own=40000, kind=1):
    query = bytes(dpkt.dns.DNS(qd=[dpkt.dns.DNS.Q(name=name, type=kind)]))
    return [(time, udp(client, ROUTER, own, 53, query)), (time + 0.01, udp(ROUTER, client, 53, own, bytes(90)))]


def connection(time, client, server, own, port):
    steps = [SYN, SYN | ACK, ACK, ACK, ACK, ACK, FIN | ACK, FIN | ACK]
    ways = (client, server, own, port), (server, client, port, own)
    return [(time + 0.01 * step, tcp(*ways[step % 2], flags, 100 * (2 < step < 6))) for step, flags in enumerate(steps)]


def ordinary(minutes, start=0):
    """Each device looks its server up and calls it once a minute, and the phone asks the plug."""
    found = []
    for time in range(start, start + 60 * minutes, 60):
        for turn, device in enumerate((PLUG, CAMERA, PHONE)):
            own, now = 33000 + time // 60 % 30000, time + 11 * turn
            found += [(now, arp(device, ROUTER)), (now + 0.01, arp(ROUTER, device, 2))]
            found += lookup(now + 0.1, device, "api.example.com", own) + connection(now + 0.2, device, CLOUD, own, 443)
        found += connection(time + 40, PHONE, PLUG, own, 9999)
    return found


def port_scan(time, attacker, target, ports=300, rate=100):
    probes = [(time + port / rate, tcp(attacker, target, 41000, 1 + port, SYN)) for port in range(ports)]
    return probes + [
        (time + port / rate + 0.001, tcp(target, attacker, 1 + port, 41000, RST | ACK)) for port in range(ports)
    ]


def forged_flood(time, target, count=4000, **link):
    sources = np.random.default_rng(0).integers(11 << 24, 223 << 24, count).tolist()
    return [
        (time + turn / 1000, tcp(str(ipaddress.ip_address(source)), target, 2000 + turn, 80, SYN, **link))
        for turn, source in enumerate(sources)
    ]


def capture_of(*parts, is_sorted=True):
    timed = [each for part in parts for each in part]
    records = [
        struct.pack("<IIII", *divmod(START * 10**6 + round(time * 1e6), 10**6), len(data), len(data)) + data
        for time, data in (sorted(timed) if is_sorted else timed)
    ]
    return pcap([]) + b"".join(records)


def device_rows(source, home_nets=()):
    capture = Capture(io.BytesIO(source) if isinstance(source, bytes) else source)
    batches = [as_table(each.rows) for each in Extractor(home_nets).periods(capture.batches()) if len(each.rows)]
    return pa.Table.from_batches(batches).to_pandas()
