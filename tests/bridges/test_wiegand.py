import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiosk.bridges.grants import GrantDroppedError
from kiosk.bridges.wiegand import WiegandFormat

# By bit count: the spans of the facility code, card number, even parity and odd parity in HID's layouts.
LAYOUTS = {
    26: (slice(1, 9), slice(9, 25), slice(0, 13), slice(13, 26)),
    34: (slice(1, 17), slice(17, 33), slice(0, 17), slice(17, 34)),
    37: (slice(1, 17), slice(17, 36), slice(0, 19), slice(18, 37)),
}


def encode_bit_string(bit_count, facility, card_number):
    frame = WiegandFormat(bit_count, facility).encode_card(card_number)
    padded_bits = "".join(f"{byte:08b}" for byte in frame)
    assert padded_bits[bit_count:] == "0" * (-bit_count % 8)
    return padded_bits[:bit_count]


@pytest.mark.parametrize(
    ("bit_count", "facility", "card_number", "expected_bits"),
    [
        # CIVINTEC CN56X0B-X reader manual, 6.4.2 and 6.4.5
        (26, 0xD4, 0x1B81, "1 11010100 00011011 10000001 0"),
        (34, 0x89D4, 0x1B81, "1 10001001 11010100 00011011 10000001 1"),
        # Hikvision Wiegand camera operation manual, page 9
        (34, "in_card", 1234567890, "1 0100 1001 1001 0110 0000 0010 1101 0010 0"),
        # An H10304 card, in github.com/RfidResearchGroup/proxmark3/issues/273
        (37, 666, 31337, f"{0x1029A0F4D2:037b}"),
    ],
)
def test_encoding_matches_published_examples(bit_count, facility, card_number, expected_bits):
    assert encode_bit_string(bit_count, facility, card_number) == expected_bits.replace(" ", "")


@pytest.mark.parametrize("bit_count", LAYOUTS)
@given(data=st.data())
def test_every_card_decodes_by_the_published_layout(bit_count, data):
    facility_span, card_span, even_span, odd_span = LAYOUTS[bit_count]
    facility, card_number = (
        data.draw(st.integers(0, 2 ** (span.stop - span.start) - 1)) for span in (facility_span, card_span)
    )
    bits = encode_bit_string(bit_count, facility, card_number)
    assert (int(bits[facility_span], 2), int(bits[card_span], 2)) == (facility, card_number)
    assert (bits[even_span].count("1") % 2, bits[odd_span].count("1") % 2) == (0, 1)
    assert encode_bit_string(bit_count, "in_card", int(bits[1:-1], 2)) == bits


def test_middle_of_37_bits_counts_in_both_parities():
    assert encode_bit_string(37, "in_card", 1 << 17) == "1" + "0" * 17 + "1" + "0" * 17 + "0"


@pytest.mark.parametrize(
    ("bit_count", "facility", "card_bit_count"), [(26, 1, 16), (34, 1, 16), (37, 1, 19), (37, "in_card", 35)]
)
def test_card_number_is_never_truncated(bit_count, facility, card_bit_count):
    bits = encode_bit_string(bit_count, facility, 2**card_bit_count - 1)
    assert bits[-1 - card_bit_count : -1] == "1" * card_bit_count
    with pytest.raises(GrantDroppedError, match="does not fit"):
        encode_bit_string(bit_count, facility, 2**card_bit_count)
