"""A seeded fault campaign against the real daemon and commands. See `__main__`."""
