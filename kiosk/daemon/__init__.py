"""The long-running process: its frame loop, control socket and systemd integration."""
