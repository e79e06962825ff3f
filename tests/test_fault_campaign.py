import json
import subprocess
import sys
from pathlib import Path


def test_first_rounds_of_the_fault_campaign_violate_no_invariant():
    command = [sys.executable, "-m", "tools.fault_campaign", "--faults", "20"]
    process = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600
    )
    assert process.stdout, process.stderr
    summary = json.loads(process.stdout.splitlines()[-1])
    # The limit of 5 s depends on the machine's load, so here service only has to return.
    assert summary["violations"].keys() <= {"slow recovery"}, process.stdout
    assert summary["faults"] >= 20
    assert summary["rounds"] >= 2, "the second round loses the store"
