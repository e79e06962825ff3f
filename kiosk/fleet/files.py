"""The files that the administering site writes for the servers and the doors."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kiosk.errors import KioskError
from kiosk.fleet.keys import Credential
from kiosk.fleet.servers import render_server_files
from kiosk.runtime.outputs import OutputKind, write_output_files
from kiosk.store import Store
from kiosk.store.fleet import Member

_SERVER_CONFIG = OutputKind("a server's configuration from kiosk", rb'\{\s*"server_name": "server-\d"')
_CREDENTIAL = OutputKind("a door's credential", rb'\{\s*"version": \d+,\s*"member": ')


@contextmanager
def commit_with_files(
    store: Store,
    output_directory: Path,
    admin_credential: Credential,
    members: Mapping[str, Member],
    credential_ids: Iterable[str] = (),
) -> Iterator[list[Path]]:
    """Run the block in a transaction. The servers' files and the credentials appear only after its commit.

    They are rendered before the transaction, which would otherwise block the daemon in a large fleet.
    """
    with write_output_files(output_directory) as stage_file:
        paths = [
            stage_file(name, text, replaces=_get_server_file_kind(name, text))
            for name, text in render_server_files(admin_credential, members).items()
        ]
        for member_id in credential_ids:
            name = members[member_id].name
            text = admin_credential.derive_member_credential(member_id, name).model_dump_json(indent=2)
            paths.append(stage_file(f"doors/{name}.json", f"{text}\n", replaces=_CREDENTIAL))
        with store.transaction():
            yield paths
            if store.fleet.rules.members != members:
                raise KioskError("another command changed the fleet's doors; run this one again")


def _get_server_file_kind(name: str, text: str) -> OutputKind:
    if name.endswith(".conf"):
        return _SERVER_CONFIG
    # A certificate or a key never changes, so one with other content belongs to something else.
    return OutputKind("this fleet's certificate or key", re.escape(text.encode()))
