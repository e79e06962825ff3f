"""The OSDP link: a card reader. The building's controller still decides whether the card opens the door."""

from collections import deque

from osdp.events import CardRead

from kiosk.bridges.framing import parse_code
from kiosk.bridges.grants import Grant, GrantDroppedError
from kiosk.bridges.link import DeliveryStats, Link
from kiosk.bridges.osdp_keys import KeyStore
from kiosk.bridges.reader import Reader
from kiosk.bridges.rs485 import SerialChannel
from kiosk.bridges.wiegand import WiegandFormat
from kiosk.config import Config
from kiosk.decisions import Reason
from kiosk.errors import KioskError
from kiosk.store import Store

_CARD_REPLY_CODE = 0x50  # osdp_RAW


class OsdpLink(Link):
    """Holds each card read until the panel polls or its grant expires."""

    def __init__(self, config: Config, stats: DeliveryStats) -> None:
        osdp_config = config.bridges.osdp
        self._config, self._stats = config, stats
        self._card_format = WiegandFormat(osdp_config.bits, osdp_config.facility)
        try:
            self._card_format.encode_card(osdp_config.operator_card or 0)
        except GrantDroppedError as error:
            raise KioskError(f"bridges.osdp.operator_card: {error}") from None
        self._pending_reads: deque[tuple[Grant, CardRead]] = deque()
        self._last_reply: tuple[Grant, bytes] | None = None
        self._key_store = KeyStore(config)
        self._key_error: str | None = None
        Store.open(config).close()  # a wrong store key fails at start-up, not at the first grant
        self._channel = SerialChannel(osdp_config, self._approve_packet)
        self._reader = Reader(config, self._channel, self._key_store.key, self._accept_key)

    @property
    def error_message(self) -> str | None:
        return self._reader.error_message and (self._key_error or self._reader.error_message)

    def send_grant(self, grant: Grant) -> None:
        if self.error_message:
            raise GrantDroppedError(self.error_message)
        if grant.event.reason is Reason.OPERATOR:
            card_number = self._get_operator_card()
        else:
            card_number = self._get_card_number(grant.event.person or "")
        card_data = self._card_format.encode_card(card_number)
        self._pending_reads.append((grant, CardRead(data=card_data, bits=self._card_format.bit_count)))

    def poll_connection(self) -> None:
        self._channel.reopen_if_closed()
        while self._pending_reads and (self.error_message or not self._pending_reads[0][0].remaining_s):
            grant, _ = self._pending_reads.popleft()
            reason = self.error_message or "the grant expired before the panel polled"
            self._stats.record_drop(grant.event.id, reason)
        self._reader.poll_bus(self._pending_reads[0][1] if self._pending_reads else None)

    def close(self) -> None:
        self._channel.close()

    def _accept_key(self, key: bytes) -> bool:
        try:
            self._key_store.replace_key(key)
        except KioskError as error:
            self._key_error = f"cannot save the panel's new key, so the previous key is in force: {error}"
            return False
        self._key_error = None
        return True

    def _get_operator_card(self) -> int:
        if (card_number := self._config.bridges.osdp.operator_card) is None:
            raise GrantDroppedError("an operator's unlock has no card; set bridges.osdp.operator_card")
        return card_number

    def _get_card_number(self, person_id: str) -> int:
        """Read the card number from the store, so that no event has to contain it."""
        try:
            # Open the store for each grant, because an open connection would block a restore.
            with Store.open(self._config) as store:
                person = store.people.get(person_id)
        except KioskError as error:
            raise GrantDroppedError(str(error)) from None
        if person is None or person.revoked:
            raise GrantDroppedError("the person was revoked or erased after the decision")
        if person.card is None:
            raise GrantDroppedError(
                "the person has no card; set one with `kiosk people set PERSON --card NUMBER`"
            )
        return person.card

    def _approve_packet(self, packet: bytes) -> bool:
        """Return whether `packet` may be sent, and record the delivery if it is a new card read.

        A panel that missed a reply may request it again after any delay, and libosdp retransmits it.
        """
        if parse_code(packet) != _CARD_REPLY_CODE:
            return True
        if self._last_reply and packet == self._last_reply[1]:
            return self._last_reply[0].remaining_s > 0
        if not (self._pending_reads and self._pending_reads[0][0].remaining_s):
            return False
        grant, _ = self._pending_reads.popleft()
        self._last_reply = grant, packet
        self._stats.record_delivery(grant.event.id)
        return True
