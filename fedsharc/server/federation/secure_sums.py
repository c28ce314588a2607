"""The coordinator's part in secure aggregation. A question takes two exchanges, the second with the next keys."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedsharc.core import rings
from fedsharc.core.errors import RunError
from fedsharc.core.limits import MIN_COHORT
from fedsharc.core.records import Arrays
from fedsharc.privacy import secure_aggregation
from fedsharc.server.federation.checkpoint import Checkpoint
from fedsharc.server.federation.cohort import Cohort
from fedsharc.server.federation.dispatcher import Query, check_record
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.question import Question, cohort_demanded
from fedsharc.shared.messages.secure_aggregation import (
    Handshake,
    Identity,
    Introduce,
    MakeOffer,
    MaskWith,
    Offer,
    OwnSeedShares,
    Unmask,
)

_TRIES = 4  # of one question, each with new keys


@dataclass
class Collected:
    """What came of asking a question. Without a quorum there is no total."""

    needed: int
    answered: list[str] = field(default_factory=list)
    faults: dict[str, Envelope] = field(default_factory=dict)
    total: Arrays | None = None
    round_trips: int = 1


class SecureSums:
    def __init__(self, cohort: Cohort, checkpoint: Checkpoint | None) -> None:
        self._cohort, self._checkpoint, self._trips = cohort, checkpoint, 0
        self._identities: dict[str, Identity] = {}
        self._offers: dict[str, Offer] = {}
        self._peers: dict[str, str] = {}  # those for whom the offers were made

    def collect(
        self, question: Question, wire: rings.Rings, step: str, query: Query, asked: Collection[str], needed: int
    ) -> Collected:
        """`step` names the question's place in the run."""
        self._trips, identity = 0, question.identity()
        demanded = cohort_demanded(identity)
        if (needed := max(needed, demanded)) > len(asked) and demanded:
            raise RunError(f"The shared noise takes {needed} sites, and {len(asked)} are left. Bring the others back.")
        if pledged := self._checkpoint.pledged((step, identity)) if self._checkpoint else ():
            # The sites may have unmasked it before the run stopped, and will do so for the same cohort only.
            self.require(pledged)
            asked, needed = pledged, len(pledged)
        for _ in range(_TRIES):
            found = self._prepare(asked, needed)
            if len(asked) - len(found.faults) < found.needed:
                break
            offers = {name: self._offers.pop(name) for name in asked if name not in found.faults}
            total, shares = self._ask(wire, query, offers, found)
            if any(reply.fault == "stale" for reply in found.faults.values()):
                # A reply was lost after its masks were spent. Nothing is unmasked, so all may simply answer again.
                continue
            abstaining = sum(reply.fault == "refused" for reply in found.faults.values()) * query.may_refuse
            # Other totals have all the sites, so the sums of a few that abstain could be had by subtraction.
            is_short = len(found.answered) < demanded
            if abstaining and (is_short or min(abstaining, len(found.answered)) < self._smallest_cohort()):
                found.answered, found.needed = [], found.needed - len(found.answered)
            elif len(found.answered) >= max(found.needed - abstaining, self._smallest_cohort(), demanded):
                if self._checkpoint:
                    self._checkpoint.pledge((step, identity), found.answered)
                found.total = rings.unflatten(wire, self._unmask(identity, step, total, offers, shares))
            break
        found.round_trips = self._trips
        return found

    def require(self, sites: Collection[str]) -> None:
        """Before a total is asked for again, in whatever form. Without one of its sites, the two would give it away."""
        if gone := set(sites) - set(self._cohort.names):
            raise RunError(f"{min(gone)} is in a total that may be unmasked. Bring it back, or start a new run.")

    def _prepare(self, asked: Collection[str], needed: int) -> Collected:
        """Get an offer from each site that is to be asked and has none."""
        names = self._cohort.names
        needed = max(needed, self._smallest_cohort(), secure_aggregation.threshold(len(self._cohort.names)))
        strangers = [name for name in names if name not in self._identities]
        introduced, faults = self._shake(Introduce(), strangers, needed - (len(names) - len(strangers)))
        self._identities |= introduced
        if len(asked) < (needed := max(needed, self._smallest_cohort())):
            raise RunError(
                f"Secure aggregation needs {needed} sites in every total, and only {', '.join(sorted(asked))} are "
                "left. Enrol the others again, or let them back in with --set 'without=[]'."
            )
        peers = {name: self._identities[name].public_key for name in names if name in self._identities}
        if peers != self._peers:
            self._peers, self._offers = peers, {}
        lacking = [name for name in asked if name in peers and name not in self._offers]
        ready = sum(name in self._offers for name in asked)
        offers, more_faults = self._shake(
            MakeOffer(peers=peers), lacking if len(peers) >= needed else [], needed - ready
        )
        self._offers |= offers
        return Collected(
            needed, faults={name: fault for name, fault in (faults | more_faults).items() if name in asked}
        )

    def _ask(
        self, wire: rings.Rings, query: Query, offers: Mapping[str, Offer], found: Collected
    ) -> tuple[np.ndarray, dict[str, dict[str, str]]]:
        """The masked total, and the sealed shares of those in it."""
        cohort = MaskWith(
            peers=self._peers,
            mask_keys={name: offer.mask_key for name, offer in offers.items()},
            signatures={name: offer.signature for name, offer in offers.items()},
        ).model_dump()

        def check(reply: Envelope) -> None:
            rings.check(wire, reply.arrays)
            check_record(OwnSeedShares, reply)

        catch_up = query.catch_up
        query = replace(
            query,
            envelope=query.envelope.replace(masking=cohort),
            check=check,
            catch_up=catch_up and (lambda: catch_up().replace(masking=cohort)),
        )
        total, shares = np.zeros(sum(math.prod(ring.shape) for ring in wire.values()), np.uint64), {}
        self._trips += 1
        for name, reply in self._cohort.ask(query, offers, found.needed):
            if reply.fault:
                found.faults[name] = reply
            else:
                total += rings.flatten(wire, reply.arrays)
                shares[name] = reply.header["shares"]
        found.answered = sorted(shares)
        return total, shares

    def _unmask(
        self,
        identity: str,
        step: str,
        total: np.ndarray,
        offers: Mapping[str, Offer],
        shares: Mapping[str, dict[str, str]],
    ) -> np.ndarray:
        request = Unmask(
            peers=self._peers,
            question=identity,
            step=step,
            mask_keys={name: offer.mask_key for name, offer in offers.items()},
            answered=tuple(sorted(shares)),
            shares={name: shares.get(name, offer.shares) for name, offer in offers.items()},
        )
        needed = secure_aggregation.threshold(len(self._peers))
        replies, faults = self._shake(request, list(self._peers), needed)
        self._offers = {name: reply.offer for name, reply in replies.items()}
        if len(replies) < needed:
            lines = [f"{name}: {fault.reason}." for name, fault in sorted(faults.items())]
            raise RunError("\n".join([f"A total takes {needed} sites to unmask, and {len(replies)} helped.", *lines]))
        answered_keys = {name: request.mask_keys[name] for name in shares}
        try:
            for name in offers:
                if name in replies and replies[name].own_seed:
                    seed = bytes.fromhex(replies[name].own_seed)
                else:
                    held = {helper: bytes.fromhex(reply.shares[name]) for helper, reply in replies.items()}
                    seed = secure_aggregation.join_seed(held, self._peers)
                if name in shares:
                    total -= secure_aggregation.mask(seed, len(total))
                else:
                    total += secure_aggregation.pairwise_masks(name, seed, answered_keys, len(total))
        except (KeyError, ValueError) as error:
            raise RunError("A site's part in unmasking is damaged.") from error
        return total

    def _shake(self, question: Handshake, names: list[str], needed: int) -> tuple[dict[str, Any], dict[str, Envelope]]:
        sound, faults = self._cohort.inquire(question, names, needed)
        self._trips += bool(sound) or any(reply.fault != "lost" for reply in faults.values())
        return sound, faults

    def _smallest_cohort(self) -> int:
        known = [self._identities[name].smallest_cohort for name in self._cohort.names if name in self._identities]
        return max([MIN_COHORT, *known])
