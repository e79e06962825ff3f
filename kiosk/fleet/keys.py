"""Credentials, and the encryption and signing of every message that leaves a machine.

The administering site holds one secret, from which every key of the fleet is derived.
"""

import hmac
import os
from dataclasses import dataclass
from typing import Literal, Self

import nkeys
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from pydantic import BaseModel, Field

from kiosk.errors import KioskError
from kiosk.store.fleet import FleetState

FORMAT_VERSION = b"\x01"
_NONCE_BYTES = 12
_SIGNATURE_BYTES = 64


class WireModel(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    """A record that is serialised as JSON. Its field names are part of the wire format."""


class RejectedMessageError(KioskError):
    """A message failed authentication, or is a replay or a rollback."""


def derive_key(secret: bytes, purpose: str) -> bytes:
    return hmac.digest(secret, purpose.encode(), "sha256")


def derive_signing_key(secret: bytes, purpose: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(derive_key(secret, purpose))


def derive_nkey_seed(secret: bytes) -> bytes:
    """Return the NKey seed with which a site authenticates to the servers."""
    return bytes(nkeys.encode_seed(derive_key(secret, "nkey"), nkeys.PREFIX_BYTE_USER))


@dataclass(frozen=True, slots=True)
class MessageCipher:
    """Encrypt-then-sign. Both steps authenticate a `context`, so a message is invalid in any other."""

    encryption_key: bytes
    verification_key: Ed25519PublicKey
    signing_key: Ed25519PrivateKey | None = None

    @classmethod
    def from_secret(cls, secret: bytes, purpose: str) -> Self:
        signing_key = derive_signing_key(secret, f"{purpose} signature")
        return cls(derive_key(secret, f"{purpose} encryption"), signing_key.public_key(), signing_key)

    def seal_message(self, context: str, message: WireModel) -> bytes:
        """Return the format version, nonce, ciphertext and signature, concatenated."""
        assert self.signing_key, "signing_key is None: a door cannot sign the list"
        nonce, associated_data = os.urandom(_NONCE_BYTES), f"{context}\n".encode()
        plaintext = message.model_dump_json().encode()
        ciphertext = ChaCha20Poly1305(self.encryption_key).encrypt(nonce, plaintext, associated_data)
        body = FORMAT_VERSION + nonce + ciphertext
        return body + self.signing_key.sign(associated_data + body)

    def open_message[M: WireModel](self, context: str, payload: bytes | None, model_type: type[M]) -> M:
        """Verify, decrypt and parse `payload`, or raise RejectedMessageError."""
        if not payload:
            raise RejectedMessageError("the message is an unsigned deletion marker")
        body, associated_data = payload[:-_SIGNATURE_BYTES], f"{context}\n".encode()
        try:
            self.verification_key.verify(payload[-_SIGNATURE_BYTES:], associated_data + body)
            if body[:1] != FORMAT_VERSION:
                raise RejectedMessageError("the message format is newer than this kiosk reads; upgrade kiosk")
            nonce, ciphertext = body[1 : 1 + _NONCE_BYTES], body[1 + _NONCE_BYTES :]
            plaintext = ChaCha20Poly1305(self.encryption_key).decrypt(nonce, ciphertext, associated_data)
            return model_type.model_validate_json(plaintext)
        except InvalidSignature:
            raise RejectedMessageError(
                "invalid signature: the message is forged, corrupt, or signed for another context"
            ) from None
        except InvalidTag, ValueError:
            raise RejectedMessageError(
                "the message has a valid signature, but cannot be decrypted or parsed"
            ) from None


class Credential(WireModel, frozen=True):
    """The identity, server addresses and keys of one site."""

    version: Literal[1] = 1
    member: str = Field(pattern="^[0-9a-f]{16}$")
    name: str
    servers: tuple[str, ...] = Field(min_length=1)
    certificate: str
    secret: bytes = Field(min_length=32, max_length=32, repr=False)
    list_key: bytes = Field(min_length=32, max_length=32, repr=False)
    list_verifier: bytes = Field(min_length=32, max_length=32)

    @classmethod
    def load(cls, fleet: FleetState) -> Self:
        if credential_json := fleet.get_value("credential"):
            return cls.model_validate_json(credential_json)
        raise KioskError("this site is in no fleet; see `kiosk fleet init` and `kiosk fleet join`")

    def derive_member_credential(self, member_id: str, name: str = "") -> Self:
        """Return the credential of `member_id`. `self` must be the administering site's credential."""
        if member_id == self.member:
            return self
        secret = derive_key(self.secret, f"member {member_id}")
        return self.model_copy(update={"member": member_id, "name": name, "secret": secret})

    @property
    def member_cipher(self) -> MessageCipher:
        """The cipher of this site's reports and audit rows, which no other door can read or forge."""
        return MessageCipher.from_secret(self.secret, "own")

    @property
    def list_cipher(self) -> MessageCipher:
        """The cipher that verifies and decrypts the list, and cannot sign it."""
        return MessageCipher(self.list_key, Ed25519PublicKey.from_public_bytes(self.list_verifier))

    @property
    def list_signing_cipher(self) -> MessageCipher:
        """`list_cipher` with the signing key, which only the administering site's secret yields."""
        return MessageCipher.from_secret(self.secret, "list")
