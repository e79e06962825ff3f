"""Installs the daemon as a systemd service."""
