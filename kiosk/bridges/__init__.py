"""Processes that deliver grants to a lock: `grants` validates, `loop` dispatches, and a link delivers."""
