"""The operator console and the door screen: a web server that runs in a separate process."""
