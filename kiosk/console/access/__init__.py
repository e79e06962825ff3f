"""Authentication and authorisation of console requests."""
