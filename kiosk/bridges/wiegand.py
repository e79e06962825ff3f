"""Wiegand encoding of card numbers: even parity, facility code, card number, odd parity."""

from dataclasses import dataclass
from typing import Literal

from kiosk.bridges.grants import GrantDroppedError
from kiosk.errors import KioskError

FACILITY_BIT_COUNTS = {26: 8, 34: 16, 37: 16}  # HID's H10301, H10306 and H10304


@dataclass(frozen=True, slots=True)
class WiegandFormat:
    bit_count: int
    facility: int | Literal["in_card"]  # in_card: the card number fills every data bit, as in H10302

    def __post_init__(self) -> None:
        if self.bit_count not in FACILITY_BIT_COUNTS:
            raise KioskError(f"bridges.osdp.bits is {self.bit_count}; it must be 26, 34 or 37")
        facility_limit = 1 << FACILITY_BIT_COUNTS[self.bit_count]
        if self.facility != "in_card" and self.facility >= facility_limit:
            raise KioskError(
                f"bridges.osdp.facility must be below {facility_limit} with {self.bit_count} bits"
            )

    def encode_card(self, card_number: int) -> bytes:
        """Return the frame, most significant bit first, with the last byte padded with zeros."""
        data_bit_count = self.bit_count - 2
        if self.facility == "in_card":
            facility, card_bit_count = 0, data_bit_count
        else:
            facility, card_bit_count = self.facility, data_bit_count - FACILITY_BIT_COUNTS[self.bit_count]
        if card_number >> card_bit_count:  # a truncated number could be another person's card
            raise GrantDroppedError(
                f"the card does not fit {self.bit_count} bits; the maximum is {(1 << card_bit_count) - 1}"
            )
        data = facility << card_bit_count | card_number
        parity_span = (data_bit_count + 1) // 2  # of 35 data bits, the middle one counts in both parities
        even_parity = (data >> (data_bit_count - parity_span)).bit_count() % 2
        odd_parity = 1 - (data % (1 << parity_span)).bit_count() % 2
        frame = (even_parity << data_bit_count | data) << 1 | odd_parity
        return (frame << -self.bit_count % 8).to_bytes((self.bit_count + 7) // 8, "big")
