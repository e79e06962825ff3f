"""A terminal's ZeroMQ events: the schema, the publisher and the subscriber."""
