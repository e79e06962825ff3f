"""Operating system services that every process shares: files, locks, credentials, signals and logs."""
