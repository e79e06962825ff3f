"""Play real faces through `kiosk run` on one core, and report its decisions, frame rate and memory.

    python -m tools.realtime DATA

Half the people are enrolled from their frontal still. The 640x480 recording shows near-frontal probes,
alternating between enrolled people and strangers, in a simulated room. The subscriber is plain pyzmq.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any

import zmq

from kiosk.sources.folder import write_folder
from kiosk.sources.manifest import ManifestRow, read_manifest
from tests.support.scenes import create_visit_sequence
from tools.sites import KIOSK_COMMAND, create_enrolled_site, read_rows
from tools.timing import get_peak_memory_mb


def select_visitors(data_directory: Path, enrolled_people: set[str], visit_count: int) -> list[ManifestRow]:
    probes = read_manifest(data_directory / "rap3df" / "probes.csv")
    one_per_person = {row.person: row for row in probes if row.fields["near_frontal"] == "1"}.values()
    enrolled = [row for row in one_per_person if row.person in enrolled_people]
    strangers = [row for row in one_per_person if row.person not in enrolled_people]
    return [row for pair in zip(enrolled, strangers, strict=False) for row in pair][:visit_count]


def run_daemon(config_file: Path, recording: Path) -> tuple[list[dict[str, Any]], float]:
    """Return the daemon's events, and its peak memory in megabytes."""
    command = ["taskset", "-c", str(max(os.sched_getaffinity(0))), *KIOSK_COMMAND, "run"]
    command += ["--config", str(config_file), "--source", str(recording)]
    command += ["--wait-for-subscriber", "--set", "log.level=warning"]
    events: list[dict[str, Any]] = []
    peak_mb = 0.0
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.subscribe(b"")
        socket.connect(f"ipc://{config_file.parent}/events.sock")
        with subprocess.Popen(command) as daemon:
            while socket.poll(1000) or daemon.poll() is None:
                if socket.poll(0):
                    events.append(json.loads(socket.recv_multipart()[1]))
                    if events[-1]["topic"] == "heartbeat":
                        peak_mb = max(peak_mb, get_peak_memory_mb(daemon.pid))
    return events, peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory with rap3df")
    parser.add_argument("--visits", type=int, default=12)
    parser.add_argument("--models", action="store_true", help="install the learned models first")
    arguments = parser.parse_args()
    data_directory = arguments.data.resolve()
    staff = read_rows(data_directory / "rap3df" / "enroll.csv")[::2]
    enrolled_people = {person for person, *_ in staff}
    visitors = select_visitors(data_directory, enrolled_people, arguments.visits)
    scene = create_visit_sequence([row.load_frame() for row in visitors], gap_s=1.5)
    with tempfile.TemporaryDirectory() as directory:
        config_file = create_enrolled_site(Path(directory, "site"), data_directory, staff, arguments.models)
        events, peak_mb = run_daemon(config_file, write_folder(Path(directory, "recording"), scene))

    decisions = [event for event in events if event["topic"] == "decision"]
    actual_grants = [event["person"] if event["outcome"] == "granted" else None for event in decisions]
    expected_grants = [row.person if row.person in enrolled_people else None for row in visitors]
    pairs = list(zip(actual_grants, expected_grants, strict=False))
    correct_count = sum(actual == expected for actual, expected in pairs)
    false_accept_count = sum(actual not in (None, expected) for actual, expected in pairs)
    elapsed = datetime.fromisoformat(events[-1]["time"]) - datetime.fromisoformat(events[0]["time"])
    frame_ms = [event["frame_ms"] for event in events if event["topic"] == "heartbeat"][1:]
    print(
        f"{len(visitors)} visits, {len(decisions)} decisions: "
        f"{correct_count} correct, {false_accept_count} false accepts"
    )
    print("reasons:", *(event["reason"] for event in decisions))
    print(f"{len(scene)} frames at {len(scene) / elapsed.total_seconds():.1f} a second (recorded at 30)")
    print(
        f"recognition: {statistics.mean(frame_ms):.1f} ms a frame; {max(frame_ms):.1f} in the busiest second"
    )
    print(f"peak memory: {peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
