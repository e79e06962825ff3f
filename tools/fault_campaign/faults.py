"""The faults. Each is a coroutine that injects one, ends it as an operator would, and returns its name.

It returns None if there was nothing to inject it into, such as a command that had already exited.
"""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from random import Random
from signal import SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, Signals

import zmq

from kiosk import Subscriber
from kiosk.store import keys
from tools.fault_campaign.harness import GAP_S, Harness
from tools.fault_campaign.worker import Command

MAX_DURATION_S = 1.5
SIGNALS = (SIGTERM, SIGTERM, SIGKILL, SIGKILL, SIGINT, SIGHUP, SIGSTOP)
CLOCK_STEPS_S = (-57 * 365 * 86_400, -86_400, -3600, -2, 2, 3600, 7 * 86_400)

_run_times_s: dict[str, float] = {}  # of the last uninterrupted run of each kind of command


async def hold_fault(rng: Random) -> None:
    await asyncio.sleep(rng.uniform(0.05, MAX_DURATION_S))


async def deliver_signal(command: Command, signal_number: Signals, rng: Random) -> bool:
    is_delivered = command.send_signal(signal_number)
    if signal_number == SIGSTOP:
        await hold_fault(rng)
        command.send_signal(SIGCONT)
    return is_delivered


async def interrupt_command(
    harness: Harness, kind: str, command: Command, signal_number: Signals, rng: Random
):
    """Send the signal at a random point of the command's run, and return whether it was delivered."""
    await command.wait_for_start()
    start_s, is_delivered = time.monotonic(), False
    delay_s = rng.random() * _run_times_s.setdefault(kind, 0.1)
    if not await harness.wait_until(lambda: command.exit_code is not None, delay_s):
        is_delivered = await deliver_signal(command, signal_number, rng)
    if await harness.finish_command(command) == 0 and not is_delivered:
        _run_times_s[kind] = time.monotonic() - start_s
    elif is_delivered:
        _run_times_s[kind] *= 1.05  # so that the estimate also follows a slower machine
    return is_delivered


def choose_command(harness: Harness, rng: Random) -> tuple[str, list[object], os.PathLike]:
    """Return the kind and the arguments of a command, and a path in a new directory for its output."""
    path, note = harness.create_output_path("output.mcap"), harness.create_note()
    manifest = harness.create_output_path("staff.csv")
    manifest.write_text(f"person,name\nstaff,{note}\nleaver,{note}\ntemp,{note}\n")
    commands = {
        "backup": ["backup", path],
        "restore": ["restore", harness.backup_file],
        "audit export": ["audit", "export", path],
        "audit prune": ["audit", "prune"],
        "people export": ["people", "export", "staff", path],
        "people set": ["people", "set", "leaver", "--name", note, "--reason", note],
        "enroll": ["enroll", "--manifest", manifest],
        "recording convert": ["recording", "convert", harness.recording, path],
        "replay --update": ["replay", harness.recording, "--update", "--expect", path],
    }
    (kind,) = rng.choices(list(commands), weights=(3, 4, 3, 2, 2, 4, 1, 2, 1))
    return kind, commands[kind], path


async def signal_command(harness: Harness, rng: Random) -> str | None:
    (kind, arguments, path), signal_number = choose_command(harness, rng), rng.choice(SIGNALS)
    command = harness.start_command(*arguments)
    is_delivered = await interrupt_command(harness, kind, command, signal_number, rng)
    # A killed backup leaves an encrypted draft, which `check_store` expects to be gone after the next start.
    if (leftovers := set(path.parent.iterdir()) - {path}) and (kind, signal_number) != ("backup", SIGKILL):
        harness.report_violation("leftover", f"{kind}, {signal_number.name}: {leftovers}")
    if path.exists() and path.stat().st_size == 0 and kind != "replay --update":
        harness.report_violation("leftover", f"{kind}, {signal_number.name}: an empty {path}")
    return f"signal to a command: {signal_number.name}" if is_delivered else None


async def run_commands_at_once(harness: Harness, rng: Random) -> str:
    """Run one command twice with the same arguments."""
    kind, arguments, path = choose_command(harness, rng)
    commands = await asyncio.gather(harness.run_command(*arguments), harness.run_command(*arguments))
    if path in arguments and kind != "replay --update" and not any(command.exit_code for command in commands):
        harness.report_violation("lost write", f"two commands confirmed {path}")
    for command in commands:
        if kind == "restore" and command.exit_code and str(harness.backup_file) in command.output:
            harness.report_violation("failed command", command)
    return f"commands at once: {kind}"


async def run_conflicting_command(harness: Harness, rng: Random) -> str:
    """Run a command that must be refused."""
    site_file = harness.site / rng.choice(["store.key", "store.db", "kiosk.yaml"])
    damaged_backup = harness.create_output_path("backup")
    damaged_backup.write_bytes(harness.backup_file.read_bytes()[: rng.randrange(50_000)])
    replay = ["replay", harness.recording, "--update", "--expect", damaged_backup.with_name("expected")]
    name, arguments = rng.choice(
        [
            ("file: a truncated backup", ["restore", damaged_backup]),
            ("file: an output over the site's", [*replay, "--junit", site_file]),
        ]
    )
    if (command := await harness.run_command(*arguments)).exit_code != 2:
        harness.report_violation("lost write", command)
    return name


async def toggle_revocation(harness: Harness, rng: Random) -> None:
    """Revoke or reinstate `temp`. This is the workload, not a fault."""
    await asyncio.sleep(rng.random())
    if harness.is_temp_revoked:
        harness.barred_ids.discard("temp")
        await harness.run_command("people", "restore", "temp")
        harness.is_temp_revoked = False
    else:
        harness.is_temp_revoked = (await harness.run_command("people", "revoke", "temp")).exit_code == 0


async def write_name(harness: Harness, _: Random) -> None:
    """Make a write that must not be lost once it is confirmed. This is the workload, not a fault."""
    note = harness.create_note()
    await harness.run_command("people", "set", "leaver", "--name", note, "--reason", note)


async def signal_daemon(harness: Harness, rng: Random) -> str | None:
    signal_number = rng.choice([SIGTERM, SIGKILL, SIGKILL, SIGINT, SIGHUP, SIGHUP, SIGSTOP, SIGSTOP])
    await (daemon := harness.daemon).wait_for_start()
    is_delivered = await deliver_signal(daemon, signal_number, rng)
    return f"signal to the daemon: {signal_number.name}" if is_delivered else None


async def break_camera(harness: Harness, rng: Random) -> str | None:
    camera = harness.camera
    inject_fault, clear_fault = rng.choice(
        [
            (camera.unplug_device, camera.plug_device),
            (camera.freeze_images, camera.clear_fault),
            (camera.stall_color, camera.clear_fault),
            (camera.skew_timestamps, camera.clear_fault),
            (camera.suspend_process, None),
            (camera.kill_process, None),
        ]
    )
    if not clear_fault and not harness.daemon.has_child(camera.capture_pid):
        return None  # that process has exited, and its id may have been reused
    with suppress(ProcessLookupError):
        inject_fault()
    await hold_fault(rng)
    if clear_fault:
        clear_fault()
    return f"camera: {inject_fault.__name__}"


async def step_clock(harness: Harness, rng: Random) -> str:
    harness.clock_offset_s.value = step_s = rng.choice(CLOCK_STEPS_S)
    await hold_fault(rng)
    harness.clock_offset_s.value = 0
    return f"clock: step {'back' if step_s < 0 else 'forward'}"


async def stall_subscriber(harness: Harness, rng: Random) -> str:
    with zmq.Context() as context, context.socket(zmq.SUB) as socket, Subscriber(harness.endpoint) as stalled:
        socket.rcvhwm = socket.rcvbuf = 1
        socket.subscribe(b"")
        socket.connect(harness.endpoint)
        await hold_fault(rng)
        while stalled.receive(0):
            pass
    return "subscriber: stalled"


async def break_site_file(harness: Harness, rng: Random) -> str:
    """Delete, truncate or replace the configuration or the key, request a reload, and put the file back."""
    path, damage = (
        harness.site / rng.choice(["kiosk.yaml", "store.key"]),
        rng.choice(["deleted", "replaced", "truncated"]),
    )
    saved_path = harness.create_output_path(path.name)
    content = path.rename(saved_path).read_bytes()
    if damage != "deleted":
        path.touch(mode=0o600)
        path.write_bytes(content[:3] if damage == "truncated" else keys.generate_key().encode())
    harness.daemon.send_signal(SIGHUP)
    await hold_fault(rng)
    saved_path.replace(path)
    return f"file: {path.name} {damage}"


async def delete_runtime_files(harness: Harness, rng: Random) -> str:
    for path in harness.site.glob(pattern := rng.choice(["*.lock", "*.sock", "*.sock*"])):
        path.unlink(missing_ok=True)
    # It is refused, unless the first daemon has just been stopped.
    second_daemon = harness.start_command("run")
    await harness.wait_until(lambda: second_daemon.exit_code is not None, MAX_DURATION_S)
    second_daemon.send_signal(SIGTERM)
    await harness.finish_command(second_daemon)
    return f"file: {pattern} deleted, and a second daemon"


async def lose_store(harness: Harness, rng: Random) -> str:
    """Back up, damage the store under the daemon, restore it, and revoke `temp`, who then comes."""
    backup_file = harness.create_output_path("backup")
    await harness.run_required("people", "restore", "temp")
    await harness.run_required("backup", backup_file)
    store_path, damage = harness.config.store.path, rng.choice(["moved", "deleted", "truncated", "replaced"])
    if damage == "truncated":
        os.truncate(store_path, rng.randrange(store_path.stat().st_size))
    elif damage == "replaced":
        shutil.copy(harness.backup_file, backup_file.with_name("older")).replace(store_path)
    if damage in ("truncated", "replaced"):
        await hold_fault(rng)
    for path in harness.site.glob(
        "store.db" if damage == "deleted" else rng.choice(["store.db*", "store.db"])
    ):
        with suppress(FileNotFoundError):  # SQLite removes its side files on closing
            path.unlink() if damage == "deleted" else path.rename(backup_file.with_name(path.name))
    await hold_fault(rng)
    await harness.run_required("restore", backup_file)
    await harness.run_required("people", "revoke", "temp", "--reason", harness.create_note())
    harness.is_temp_revoked = True
    harness.barred_ids.add("temp")
    harness.show_visitor("temp")
    await asyncio.sleep(2 * GAP_S)
    return f"store: {damage}"


async def delete_store_log(harness: Harness, rng: Random) -> str:
    for path in harness.site.glob(pattern := rng.choice(["store.db-wal", "store.db-shm", "store.db-[ws]??"])):
        path.unlink(missing_ok=True)
    await hold_fault(rng)
    await write_name(harness, rng)
    return f"store: {pattern} deleted"


async def interrupt_rotation(harness: Harness, rng: Random) -> str | None:
    """Stop the daemon, and signal `rotate-key`. After the next start, the key file's first line must do."""
    harness.is_daemon_enabled = False
    harness.daemon.send_signal(SIGTERM)
    await harness.daemon.wait_for_exit()
    signal_number, key_file = rng.choice([SIGKILL, SIGKILL, SIGTERM]), harness.config.store.key_file
    key_count, command = len(keys.read_keys(key_file)), harness.start_command("rotate-key")
    while len(keys.read_keys(key_file)) == key_count and command.exit_code is None:
        await asyncio.sleep(0)
    await asyncio.sleep(rng.uniform(0, 0.03))
    is_delivered = command.send_signal(signal_number)
    await harness.finish_command(command)
    await harness.run_required("people", "list")
    first_line = harness.create_output_path("store.key")
    keys.write_keys(first_line, keys.read_keys(key_file)[:1])
    await harness.run_required("people", "list", "--set", f"store.key_file={first_line}")
    harness.is_daemon_enabled = True
    return f"signal to rotate-key: {signal_number.name}" if is_delivered else None


# Each of these occurs at most once in a round, because two would undo each other.
SINGLE_FAULTS = (
    signal_daemon,
    break_camera,
    step_clock,
    stall_subscriber,
    break_site_file,
    delete_runtime_files,
)
COMMAND_FAULTS = (*[signal_command] * 7, run_commands_at_once, run_commands_at_once, run_conflicting_command)
# These destroy data or need the store to themselves, so only faults that write nothing accompany them.
STORE_FAULTS = (lose_store, interrupt_rotation, lose_store, delete_store_log)
READ_ONLY_FAULTS = (break_camera, step_clock, stall_subscriber)
