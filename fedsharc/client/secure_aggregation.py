"""A site's part in secure aggregation: its pinned peers, its keys, its masks, and which seeds it helps to reveal."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature, InvalidTag

from fedsharc.client.stores import Store, load, save
from fedsharc.core import rings
from fedsharc.core.errors import RunError
from fedsharc.core.limits import MIN_COHORT
from fedsharc.core.records import Record
from fedsharc.privacy import keys, secure_aggregation
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.question import Question, Release, cohort_demanded
from fedsharc.shared.messages.secure_aggregation import (
    Handshake,
    Identity,
    MakeOffer,
    MaskWith,
    Offer,
    OwnSeedShares,
    Unmask,
    Unmasking,
)

Peers = Mapping[str, keys.PublicKey]

_SEEDS = "seeds"


class _Seeds(Record):
    key_seed: str | None  # of the mask key that is on offer, until it is used
    own_seeds: dict[str, str]  # the latest, under its mask key and its question


class _Unmasked(Record):
    answered: tuple[str, ...]


def _occasion(question: str, mask_keys: Mapping[str, str]) -> str:
    """Without the keys, groups that were masked apart could be unmasked as one, and each give its own total."""
    return hashlib.sha256(repr((question, sorted(mask_keys.items()))).encode()).hexdigest()


@dataclass(frozen=True)
class SecureAggregationClient:
    name: str
    key: keys.PrivateKey
    store: Store
    smallest_cohort: int = MIN_COHORT
    check_peers: Callable[[Peers], None] = lambda peers: None  # raises RunError for one that is not pinned

    def shake(self, question: Handshake) -> Envelope:
        if isinstance(question, MakeOffer):
            return Envelope.of(self._offer(self._peers(question.peers)))
        if isinstance(question, Unmask):
            return Envelope.of(self._unmask(question, self._peers(question.peers)))
        return Envelope.of(
            Identity(public_key=keys.public_pem(self.key.public_key()), smallest_cohort=self.smallest_cohort)
        )

    def masked(
        self, question: Question, wire: rings.Rings, cohort: MaskWith, answer: Callable[[], Envelope]
    ) -> Envelope:
        peers, seeds = self._peers(cohort.peers), self._seeds()
        key_seed = bytes.fromhex(seeds.key_seed or "")
        if not key_seed or cohort.mask_keys.get(self.name) != (own_key := secure_aggregation.mask_key(key_seed)):
            return Envelope(fault="stale", reason="its mask key is used up")
        self._check_size(cohort.mask_keys)
        sharing = question.sharing if isinstance(question, Release) else None
        if sharing and sharing.cohort - sharing.parts >= secure_aggregation.threshold(len(peers)):
            raise RunError("the colluders that the shared noise allows for could unmask it")
        try:
            for name, public in cohort.mask_keys.items():
                secure_aggregation.verify(cohort.signatures[name], peers[name], name, public)
        except InvalidSignature as error:
            raise RunError("a mask key is not signed by its site") from error
        if (plain := answer()).fault:
            return plain
        # The key's seed is gone before the reply leaves, so not even a crash lets its masks be used twice.
        own_seed, identity = os.urandom(secure_aggregation.SEED_BYTES), question.identity()
        save(self.store, _SEEDS, _Seeds(key_seed=None, own_seeds={f"{own_key} {identity}": own_seed.hex()}))
        vector = rings.flatten(wire, plain.arrays)
        vector += secure_aggregation.mask(own_seed, len(vector))
        vector += secure_aggregation.pairwise_masks(self.name, key_seed, cohort.mask_keys, len(vector))
        shares = OwnSeedShares(shares=self._share(own_seed, peers, own_key, _occasion(identity, cohort.mask_keys)))
        return Envelope(header=shares.model_dump(), arrays=rings.unflatten(wire, vector))

    def _offer(self, peers: Peers) -> Offer:
        key_seed = os.urandom(secure_aggregation.SEED_BYTES)
        save(self.store, _SEEDS, self._seeds().replace(key_seed=key_seed.hex()))
        public = secure_aggregation.mask_key(key_seed)
        signature = secure_aggregation.sign(self.key, self.name, public)
        return Offer(mask_key=public, signature=signature, shares=self._share(key_seed, peers, public, ""))

    def _unmask(self, request: Unmask, peers: Peers) -> Unmasking:
        """Two totals of one question or step would differ by the replies of the sites that only one of them has."""
        self._check_size(answered := tuple(sorted(set(request.answered) & request.mask_keys.keys())))
        if len(answered) < (demanded := cohort_demanded(request.question)):
            raise RunError(f"the shared noise takes {demanded} sites in a total, not {len(answered)}")
        slots = f"unmasked {request.question}", f"unmasked {request.step}"
        for before in (load(self.store, slot, _Unmasked) for slot in slots):
            if before and before.answered != answered:
                raise RunError(f"it has helped to unmask this step for {', '.join(before.answered)}, and for no others")
        shares, occasion = {}, _occasion(request.question, request.mask_keys)
        for name, public in request.mask_keys.items():
            # The occasion is sealed in with a share of an own seed, and not with one of a key's seed.
            context = name, self.name, public, occasion * (name in answered)
            try:
                shares[name] = secure_aggregation.unseal(
                    request.shares[name][self.name], self.key, peers[name], *context
                ).hex()
            except InvalidTag as error:
                raise RunError(f"the share from {name} is not for this question") from error
        for slot in slots:
            save(self.store, slot, _Unmasked(answered=answered))
        own_seed = self._seeds().own_seeds.get(f"{request.mask_keys.get(self.name)} {request.question}")
        return Unmasking(own_seed=own_seed if self.name in answered else None, shares=shares, offer=self._offer(peers))

    def _share(self, seed: bytes, peers: Peers, public: str, occasion: str) -> dict[str, str]:
        return {
            peer: secure_aggregation.seal(share, self.key, peers[peer], self.name, peer, public, occasion)
            for peer, share in secure_aggregation.split_seed(seed, peers).items()
        }

    def _peers(self, pems: Mapping[str, str]) -> Peers:
        peers = {name: keys.parse_public_key(pem) for name, pem in pems.items()}
        if peers.get(self.name) != self.key.public_key() or len(set(map(keys.fingerprint, peers.values()))) < len(
            peers
        ):
            raise RunError("the list of its peers lacks its own key, or has a key twice")
        self.check_peers(peers)
        return peers

    def _check_size(self, cohort: Collection[str]) -> None:
        if len(cohort) < self.smallest_cohort:
            raise RunError(f"its policy asks for a cohort of {self.smallest_cohort} sites, not {len(cohort)}")

    def _seeds(self) -> _Seeds:
        return load(self.store, _SEEDS, _Seeds) or _Seeds(key_seed=None, own_seeds={})


class _StoredKey(Record):
    pem: str


def simulated_aggregator(name: str, store: Store) -> SecureAggregationClient:
    """With a key that lasts for the run."""
    if not (stored := load(store, "key", _StoredKey)):
        save(store, "key", stored := _StoredKey(pem=keys.private_pem(keys.new_key()).decode()))
    return SecureAggregationClient(name, keys.parse_private_key(stored.pem.encode()), store)
