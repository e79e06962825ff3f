"""Runs a camera driver in a child process, because a driver can hang. Nothing here depends on a driver.

`supervisor` is the parent's side, `worker` the child's, and `channel` connects them. The child's side
imports little, because the door has no frames while it starts.
"""
