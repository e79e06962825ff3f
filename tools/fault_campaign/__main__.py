"""Inject seeded, overlapping faults into the real daemon and commands, and check the invariants.

    python -m tools.fault_campaign                # 1,000 faults
    python -m tools.fault_campaign --faults 30 --seed 7

In each round a visitor comes while the faults run. Then a member of staff must be granted within 5 s, and the
store must hold every published grant and confirmed write. The visitors are simulated, and the camera is the
real SDK with a software device. The seed fixes the faults and their order, but not the machine's timing.
The last line of the output is a JSON summary; the exit status is 1 after a violation.
"""

import argparse
import asyncio
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import count
from pathlib import Path
from random import Random

from kiosk.runtime.scratch import create_scratch_directory
from kiosk.runtime.signals import unwind_on_termination
from tools.fault_campaign import faults
from tools.fault_campaign.harness import GAP_S, MAX_RECOVERY_S, PROBE_TIMEOUT_S, VISITORS, Harness

COMMAND_FAULTS_PER_ROUND = 12
STORE_ROUND_INTERVAL = 4
ROUND_TIMEOUT_S = 120

type Fault = Callable[[Harness, Random], Awaitable[str | None]]


async def run_round(harness: Harness, rng: Random, round_index: int) -> list[str]:
    """Run one set of overlapping faults, check the invariants, and return the names of the faults."""

    async def start_fault(fault: Fault, fault_rng: Random) -> str | None:
        await asyncio.sleep(fault_rng.uniform(0, 2))
        return await fault(harness, fault_rng)

    async def show_visitor(name: str, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        harness.show_visitor(name)

    if round_index % STORE_ROUND_INTERVAL == 1:
        store_fault = faults.STORE_FAULTS[round_index // STORE_ROUND_INTERVAL % len(faults.STORE_FAULTS)]
        round_faults = [store_fault, *faults.READ_ONLY_FAULTS]
        visitor = rng.choice(["leaver", "stranger"])  # the entry of a grant would be destroyed with the store
        harness.barred_ids.discard("temp")
    else:
        round_faults = [
            faults.toggle_revocation,
            *[faults.write_name] * 3,
            *rng.sample(faults.SINGLE_FAULTS, 4),
            *rng.choices(faults.COMMAND_FAULTS, k=COMMAND_FAULTS_PER_ROUND),
        ]
        visitor = rng.choice(list(VISITORS))
    first_decision_index = len(harness.decisions)
    results = await asyncio.gather(
        show_visitor(visitor, GAP_S),
        *(start_fault(fault, Random(rng.random())) for fault in round_faults),
    )
    names = [name for name in results if name]
    grants = [
        decision for decision in harness.decisions[first_decision_index:] if decision["outcome"] == "granted"
    ]
    if misidentified := [grant for grant in grants if grant["person"] != visitor]:
        harness.report_violation("wrong grant", f"to {visitor}: {misidentified}")
    harness.recovery_times_s.append(recovery_s := await harness.probe_service())
    if recovery_s > MAX_RECOVERY_S:
        invariant = "slow recovery" if recovery_s < PROBE_TIMEOUT_S else "no service"
        harness.report_violation(
            invariant, f"{recovery_s:.1f} s after {names}\n{harness.daemon.output[-1500:]}"
        )
    if harness.is_temp_revoked:
        harness.barred_ids.add("temp")
    harness.check_store()
    return names


async def run_campaign(harness: Harness, min_fault_count: int, seed: int) -> Counter[str]:
    rng, fault_counts = Random(seed), Counter[str]()
    await harness.set_up()
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(harness.supervise_daemon()), group.create_task(harness.observe_events())]
        if await harness.probe_service() >= PROBE_TIMEOUT_S:
            harness.report_violation("no service", harness.daemon)
        for round_index in count():
            # After any other violation, the state is no longer known.
            is_broken = any(
                not violation.startswith(("slow recovery", "traceback")) for violation in harness.violations
            )
            if is_broken or fault_counts.total() >= min_fault_count:
                break
            async with asyncio.timeout(ROUND_TIMEOUT_S):
                fault_counts.update(names := await run_round(harness, rng, round_index))
            print(
                f"round {round_index}: granted {harness.recovery_times_s[-1]:.1f} s after {names}",
                file=sys.stderr,
            )
        for task in tasks:
            task.cancel()
    return fault_counts


def measure_cpu_time_s() -> float:
    """Return the CPU time of this process, its fork server, and every process that either has reaped."""
    pids = [os.getpid(), *Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()]
    field_lists = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(ticks) for fields in field_lists for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=1000, help="the minimum number to inject")
    parser.add_argument("--seed", type=int, default=1)
    arguments, start_s = parser.parse_args(), time.monotonic()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with unwind_on_termination(), create_scratch_directory() as directory:
        harness = Harness(directory)
        fault_counts = asyncio.run(run_campaign(harness, arguments.faults, arguments.seed))
    for name, fault_count in sorted(fault_counts.items()):
        print(f"{fault_count:5}  {name}")
    print(*harness.violations, sep="\n")
    recovery_times_s = sorted(harness.recovery_times_s) or [0]
    summary = {
        "faults": fault_counts.total(),
        "rounds": len(harness.recovery_times_s),
        "processes": harness.command_count,
        "decisions": Counter(decision["reason"] for decision in harness.decisions),
        "confirmed_writes": len(harness.confirmed_notes),
        "median_recovery_s": round(recovery_times_s[len(recovery_times_s) // 2], 1),
        "max_recovery_s": round(recovery_times_s[-1], 1),
        "violations": Counter(violation.partition(":")[0] for violation in harness.violations),
        "cpu_s": round(measure_cpu_time_s()),
        "wall_s": round(time.monotonic() - start_s),
    }
    print(json.dumps(summary))
    sys.exit(bool(harness.violations))


if __name__ == "__main__":
    main()
