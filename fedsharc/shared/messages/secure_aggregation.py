"""The steps of secure aggregation, which carry keys and shares and no data."""

from fedsharc.core.records import Record
from fedsharc.shared.messages.question import Inquiry


class Identity(Record):
    public_key: str  # in a deployment, the one that it was enrolled with
    smallest_cohort: int


class Offer(Record):
    """A mask key for one question, signed, and for each peer a sealed share of its seed."""

    mask_key: str
    signature: str
    shares: dict[str, str]


class OwnSeedShares(Record):
    """It goes with a masked reply. For each peer, a sealed share of the seed of the site's own mask."""

    shares: dict[str, str]


class Unmasking(Record):
    own_seed: str | None  # if its reply is in the total
    shares: dict[str, str]  # for each site of the cohort: of its own seed if it answered, else of its key's seed
    offer: Offer  # for the next question


class Handshake(Inquiry):
    """A step of secure aggregation."""


class Introduce(Handshake):
    message_type = "query.introduce"
    answer = Identity


class MakeOffer(Handshake):
    message_type = "query.offer"
    answer = Offer
    peers: dict[str, str]  # site -> its public key


class MaskWith(Record):
    """It goes with a question whose reply is to be masked."""

    peers: dict[str, str]
    mask_keys: dict[str, str]  # of the sites that are asked
    signatures: dict[str, str]


class Unmask(Handshake):
    message_type = "query.unmask"
    answer = Unmasking
    peers: dict[str, str]
    question: str  # its identity
    step: str  # its place in the run, which stays the same if it is asked again in another form
    mask_keys: dict[str, str]
    answered: tuple[str, ...]
    shares: dict[str, dict[str, str]]  # sender -> peer -> sealed share
