"""The extractor's arrays. Their sizes are fixed, so that no traffic can make it grow."""

import ipaddress
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.packets.devices.memory import ENTRY
from fedsharc.packets.records import DOMAIN_BYTES, parse_address

MAX_DEVICES = 2**14
DRAINED_ROWS, DRAINED_CONTACTS = 2**13, 2**14  # with so many finished, the compiled loop hands them over
_OPEN_CONTACTS = 2**16
_RECENT_ENTRIES, _ADDRESS_ENTRIES = 2**20, 2**18

# A device's two sides: what it sends and the conversations that it opens; what it receives and those opened to it.
OUT, IN = 0, 1
NEIGHBOUR = 255  # stands for a protocol: ARP, and IPv6's neighbour discovery

# What is counted on each side.
(
    PACKETS,
    BYTES,
    SYNS,
    ICMPS,
    FRAGMENTS,
    UNHEARD,  # packets of a conversation whose other end is silent
    ATTEMPTS,  # first packets, SYNs, pings, solicitations and DNS queries
    ANSWERED,
    REFUSED,
    STRAYS,  # first packets of TCP that are no SYN
    CLOSED,
    PEERS,  # not met in the last minutes
    ADJACENT_PEERS,  # whose address is close to that of the one before
    QUERIES,
    SUBDOMAIN_BYTES,
    RARE_QUERIES,
    COUNTS,
) = range(17)

# The levels of a contact. A device has the highest of its contacts'.
(
    PORTS,  # that the opener has tried on this target
    REPEATS,  # attempts at this service of this target
    LOGINS,  # the same, if it is one that takes passwords
    SPREAD,  # targets on which the opener has tried this service
    NAMES,  # different ones asked for under this domain
    NAME_BYTES,
    CLAIMS,  # to an address, that nobody asked for
    CONFLICTS,  # claims to an address that another device holds
    CLAIMED,  # different addresses claimed unasked
    LEVELS,
) = range(10)
TARGET_LEVELS = SPREAD  # from here on they tell of the opener alone

_ENDS = [(f"{end}_{half}", "i8") for end in ("source", "destination") for half in ("high", "low")]

# A row is a copy of its device at the end of a period.
DEVICE = np.dtype(
    [
        ("high", "i8"),
        ("low", "i8"),
        ("mac", "i8"),  # 0 until the device is seen on the link
        ("key", "i8"),  # in the table of addresses
        ("tick", "i8"),  # of its latest row
        ("heard", "i8"),  # the tick at which it last sent from that MAC
        ("time", "i8"),  # the start of the period
        ("position", "i8"),  # of the period's first packet in the input
        ("last_peer", "i8"),
        ("counts", "f4", (2, COUNTS)),
        ("earlier", "f4", (2, COUNTS)),  # the fading counts of the periods before
        ("levels", "f4", (LEVELS,)),
        ("contacts", "i4", (2,)),
        ("is_local", "?"),  # or else it is followed for want of a local end, or for opening to many
    ],
    align=True,
)

# A row's packets between one opener, the source, and one service of a target.
CONTACT = np.dtype(
    [
        *_ENDS,
        ("source_mac", "i8"),
        ("owner_high", "i8"),  # the address of the device with that MAC, where the source is none
        ("owner_low", "i8"),
        ("domain_hash", "i8"),
        ("since", "i8"),  # when this spell of attempts began, in this period or before
        ("first_time", "i8"),
        ("last_time", "i8"),
        ("row", "i4"),  # until the period ends, the device
        ("packets", "f4"),  # from the opener
        ("attempts", "f4"),
        ("unheard", "f4"),
        ("peers", "f4"),  # how often the two were new to each other
        ("levels", "f4", (LEVELS,)),
        ("port", "u2"),  # of the service; the lowest, if there are several
        ("last_port", "u2"),
        ("protocol", "u1"),
        ("side", "u1"),
        ("is_ipv6", "?"),
        ("is_to_group", "?"),
        ("is_on_link", "?"),  # the MAC is the source's own, and not a router's
        ("is_from_service", "?"),  # the port is the source's, as in replies that nobody asked for
        ("has_many_sources", "?"),  # past a row's limit, the other contacts are one
        ("has_many_targets", "?"),
        ("domain", "u1", (DOMAIN_BYTES,)),
    ],
    align=True,
)

_NUMBERS = "period tick position behind devices hand admitted active rows contacts first_open".split()  # noqa: SIM905


class State(NamedTuple):
    numbers: np.ndarray  # one element
    recent: np.ndarray  # conversations, peers, services and names
    addresses: np.ndarray  # address or MAC -> device
    home: np.ndarray  # [networks, 4]: the halves of an address, and of its mask
    devices: np.ndarray
    active: np.ndarray  # the devices of the open period
    rows: np.ndarray
    contacts: np.ndarray
    event: np.ndarray  # one contact, which describes the packet in hand

    @classmethod
    def blank(cls, home_nets: Sequence[str] = ()) -> "State":
        return cls(
            np.zeros(1, [(name, "i8") for name in _NUMBERS]),
            np.zeros(_RECENT_ENTRIES, ENTRY),
            np.zeros(_ADDRESS_ENTRIES, ENTRY),
            np.array(list(map(_network, home_nets)), np.int64).reshape(-1, 4),
            np.zeros(MAX_DEVICES, DEVICE),
            np.zeros(MAX_DEVICES, np.int32),
            np.zeros(DRAINED_ROWS + MAX_DEVICES, DEVICE),
            np.zeros(DRAINED_CONTACTS + _OPEN_CONTACTS, CONTACT),
            np.zeros(1, CONTACT),
        )


def _network(text: str) -> tuple[int, ...]:
    try:
        network = ipaddress.ip_network(text.strip(), strict=False)
    except ValueError:
        raise InputError(f"--home-net: '{text}' is no network. Write it as 192.0.2.0/24 or 2001:db8::/48.") from None
    mask = ipaddress.IPv6Network((0, network.prefixlen + 96 * (network.version == 4))).netmask
    return *parse_address(str(network.network_address)), *np.frombuffer(mask.packed, ">i8").tolist()
