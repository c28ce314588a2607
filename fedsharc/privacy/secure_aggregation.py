"""Double masking (Bonawitz et al., CCS 2017) of integer replies, modulo 2**64 or a smaller power of two.

A site adds one mask from a seed of its own, and one for each other site from a seed that the two agree on. The pairwise
masks cancel in the total. For a site that answered, the coordinator is then given its own seed. For one that did not,
it is given the seed of its mask key, and so the pairwise masks that are left over. It is never given both.
"""

import hashlib
import os
from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fedsharc.privacy.keys import PrivateKey, PublicKey

SEED_BYTES = 16
_NONCE_BYTES = 12
_SIGNATURE = ec.ECDSA(hashes.SHA256())


def mask(seed: bytes, length: int) -> np.ndarray:
    """AES in counter mode. Each seed makes one mask only, so the counter can start at zero."""
    stream = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(stream.update(bytes(8 * length)), "<u8")


def mask_key(key_seed: bytes) -> str:
    """The public half of the key that this seed stands for."""
    return _private_mask_key(key_seed).public_key().public_bytes_raw().hex()


def pairwise_masks(name: str, key_seed: bytes, others: Mapping[str, str], length: int) -> np.ndarray:
    """What that site adds for the others' mask keys. Of each pair, the first by name adds and the second subtracts."""
    own, total = _private_mask_key(key_seed), np.zeros(length, np.uint64)
    for other, public in others.items():
        if other != name:
            agreed = own.exchange(x25519.X25519PublicKey.from_public_bytes(bytes.fromhex(public)))
            (np.add if name < other else np.subtract)(total, mask(_derive(agreed, b"pair", 32), length), out=total)
    return total


def threshold(peers: int) -> int:
    """The shares that give a seed. With a majority, no two groups can each give one without a site in common."""
    return peers // 2 + 1


def split_seed(seed: bytes, peers: Collection[str]) -> dict[str, bytes]:
    shares = Shamir.split(threshold(len(peers)), len(peers), seed, ssss=False)
    return {name: share for name, (_, share) in zip(sorted(peers), shares, strict=True)}


def join_seed(shares: Mapping[str, bytes], peers: Collection[str]) -> bytes:
    numbered = [(sorted(peers).index(name) + 1, share) for name, share in shares.items()]
    return Shamir.combine(numbered[: threshold(len(peers))], ssss=False)


def seal(share: bytes, own: PrivateKey, peer: PublicKey, *context: str) -> str:
    """For the peer alone, who can open it only in the same context."""
    nonce = os.urandom(_NONCE_BYTES)
    return (nonce + _channel(own, peer).encrypt(nonce, share, _digest(context))).hex()


def unseal(sealed: str, own: PrivateKey, peer: PublicKey, *context: str) -> bytes:
    packed = bytes.fromhex(sealed)
    return _channel(own, peer).decrypt(packed[:_NONCE_BYTES], packed[_NONCE_BYTES:], _digest(context))


def sign(own: PrivateKey, name: str, public: str) -> str:
    return own.sign(_digest(("fedsharc mask key", name, public)), _SIGNATURE).hex()


def verify(signature: str, peer: PublicKey, name: str, public: str) -> None:
    peer.verify(bytes.fromhex(signature), _digest(("fedsharc mask key", name, public)), _SIGNATURE)


def _private_mask_key(key_seed: bytes) -> x25519.X25519PrivateKey:
    return x25519.X25519PrivateKey.from_private_bytes(_derive(key_seed, b"mask key", 32))


def _channel(own: PrivateKey, peer: PublicKey) -> AESGCM:
    return _agreed_channel(own, peer.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))


@lru_cache(2**14)
def _agreed_channel(own: PrivateKey, point: bytes) -> AESGCM:
    peer = PublicKey.from_encoded_point(own.curve, point)
    return AESGCM(_derive(own.exchange(ec.ECDH(), peer), b"shares", 32))


def _derive(secret: bytes, purpose: bytes, length: int) -> bytes:
    return HKDF(hashes.SHA256(), length, salt=None, info=b"fedsharc " + purpose).derive(secret)


def _digest(texts: tuple[str, ...]) -> bytes:
    return hashlib.sha256(repr(texts).encode()).digest()
