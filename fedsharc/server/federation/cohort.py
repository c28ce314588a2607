"""Who takes part in a run, and at which node each of them is."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.progress import Progress
from fedsharc.server.federation.agreement import check_agreement, check_consents, check_site_info, differences
from fedsharc.server.federation.dispatcher import Dispatcher, Query, Timeouts, Transport, check_record
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.question import Consent, Inquiry, SiteInfo
from fedsharc.shared.run_config import RunConfig
from fedsharc.shared.settings import Settings

EnrolledNodes = Callable[[], Mapping[str, int]]  # the node of each site that is enrolled now


@dataclass
class RealSites:
    roster: EnrolledNodes
    settings: Settings
    config: RunConfig
    consents: Collection[Consent] = ()  # which the model needs of every site

    def wanted(self) -> dict[str, int]:
        return {name: node for name, node in self.roster().items() if name not in self.settings.without}


class Cohort:
    """Simulated sites never change. Real ones may be left out, and may join, where a step of the run starts."""

    def __init__(self, transport: Transport, progress: Progress, real: RealSites | None) -> None:
        self._transport, self._progress, self.real = transport, progress, real
        timeouts = Timeouts()
        if real:
            settings, roster = real.settings, real.roster
            timeouts = Timeouts(settings.deadline, settings.round_grace, lambda node: node in roster().values())
        self._dispatcher = Dispatcher(transport, progress, timeouts)
        self.names: tuple[str, ...] = ()
        self.nodes: dict[str, int] = {}
        self._turned_away, self.stage = set[str](), ""

    def addressed(self, envelope: Envelope) -> Envelope:
        return (
            envelope.replace(terms=self.real.config.replace(cohort=self.names, stage=self.stage).model_dump())
            if self.real
            else envelope
        )

    def ask(self, query: Query, names: Collection[str], needed: int) -> Iterator[tuple[str, Envelope]]:
        by_node = {self.nodes[name]: name for name in names}
        for node, reply in self._dispatcher.ask(query, by_node, needed):
            self._progress.advance(query.progress / len(by_node))
            yield by_node[node], reply

    def inquire(
        self, question: Inquiry, names: Collection[str], needed: int
    ) -> tuple[dict[str, Any], dict[str, Envelope]]:
        """The records of those that answered, and the faults of the others."""
        envelope = self.addressed(Envelope.of(question))
        query = Query(question.message_type, envelope, 0, partial(check_record, question.answer))
        replies = dict(self.ask(query, names, needed))
        sound = {name: question.answer(**reply.header) for name, reply in replies.items() if not reply.fault}
        return sound, {name: reply for name, reply in replies.items() if reply.fault}

    def take_enrolled(self) -> None:
        """In place of a greeting, which would have them read their rows."""
        assert self.real
        self.names = tuple(sorted(self.real.wanted()))

    def greet(self) -> list[SiteInfo]:
        """Learn who is there, and check that they agree on protocol, columns and classes."""
        if self.real:
            names = {node: name for name, node in self.real.wanted().items()}
        else:
            names = dict.fromkeys(self._transport.simulated_nodes(), "a site")
        infos, faults = self._infos(names, None)
        if faults:
            is_wrong = any(reply.fault == "refused" for reply in faults.values())
            lines = sorted(f"{names[node]}: {reply.reason}." for node, reply in faults.items())
            raise (InputError if is_wrong else RunError)("\n".join(["Not every site can take part.", *lines]))
        self.nodes = {info.site: node for node, info in infos.items()}
        self.names = tuple(sorted(self.nodes))
        check_agreement(ordered := [infos[self.nodes[name]] for name in self.names])
        for warning in check_consents(ordered, self.real.consents) if self.real else ():
            self._progress.note(warning)
        return ordered

    def update_members(self, usual: SiteInfo | None, may_leave: bool, may_join: bool) -> None:
        """Before an exchange. `usual` is a site's info that a newcomer must agree with."""
        if not self.real:
            if not self.nodes:
                self.greet()
            return
        self.nodes |= (wanted := self.real.wanted())
        if not may_leave and (left_out := [name for name in self.names if name in self.real.settings.without]):
            raise RunError(
                f"{left_out[0]} cannot leave here. This step would have to be done again, and the two totals would "
                "give its values away, or cost more privacy. Bring it back with --set 'without=[]', or start a new run."
            )
        if may_leave:
            joining = self._admit(wanted, usual) if usual and may_join else set()
            self.names = tuple(sorted({*wanted} & {*self.names} | joining))
            if not self.names:
                raise RunError("No site is left. Enrol some, or leave fewer out.")

    def _admit(self, wanted: Mapping[str, int], usual: SiteInfo) -> set[str]:
        assert self.real
        new = {node: name for name, node in wanted.items() if name not in (*self.names, *self._turned_away)}
        online = self._transport.online() if new else ()
        names = {node: name for node, name in new.items() if node in online}
        infos, faults = self._infos(names, self.real.settings.round_grace or 1) if names else ({}, {})
        reasons = {names[node]: reply.reason for node, reply in faults.items() if reply.fault != "lost"}
        reasons |= {found.site: why for found in infos.values() if (why := differences(found, usual))}
        for name, reason in reasons.items():
            self._turned_away.add(name)
            self._progress.note(f"{name} cannot join: {reason}.")
        return {info.site for info in infos.values()} - self._turned_away

    def _infos(
        self, names: Mapping[int, str], deadline: float | None
    ) -> tuple[dict[int, SiteInfo], dict[int, Envelope]]:
        query = Query(SiteInfo.message_type, self.addressed(Envelope()), 0, check_site_info)
        replies = dict(self._dispatcher.ask(query, names, len(names), deadline))
        infos = {node: SiteInfo(**reply.header) for node, reply in replies.items() if not reply.fault}
        if self.real:
            # A real site goes by the name that its key was enrolled under, whatever it says.
            infos = {node: info.replace(site=names[node]) for node, info in infos.items()}
        return infos, {node: reply for node, reply in replies.items() if reply.fault}
