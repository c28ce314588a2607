"""Metrics for Prometheus. No port is opened until the user gives an address."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fedsharc.core.errors import InputError


@dataclass(frozen=True)
class Sample:
    name: str  # after `fedsharc_`. A counter's ends in `_total`
    meaning: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


def serve_metrics(address: str, sample: Callable[[], Iterable[Sample]]) -> None:
    """From a thread, which calls `sample` for each request. A port alone is on loopback."""
    from prometheus_client import CollectorRegistry, start_http_server

    if not (parts := re.fullmatch(r"(?:\[?(.*?)\]?:)?([1-9]\d{0,4})", address)) or int(parts[2]) >= 2**16:
        raise InputError(f"--metrics: should be PORT or HOST:PORT, as in 9464, not '{address}'.")
    (registry := CollectorRegistry()).register(_Collector(sample))
    try:
        start_http_server(int(parts[2]), parts[1] or "127.0.0.1", registry)
    except OSError as error:
        raise InputError(f"--metrics: {address} cannot be used ({error.strerror}). Choose another port.") from error


class _Collector:
    def __init__(self, sample: Callable[[], Iterable[Sample]]) -> None:
        self._sample = sample

    def collect(self) -> Iterator[Any]:
        from prometheus_client import Metric

        families: dict[str, Metric] = {}
        for each in self._sample():
            name = f"fedsharc_{each.name}"
            family = Metric(
                name.removesuffix("_total"), each.meaning, "counter" if name.endswith("_total") else "gauge"
            )
            families.setdefault(name, family).add_sample(name, dict(each.labels), each.value)
        yield from families.values()
