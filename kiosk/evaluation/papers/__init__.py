"""The schemes that serve only the two papers' tables."""
