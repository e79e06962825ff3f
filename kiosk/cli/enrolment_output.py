"""The report that `kiosk enroll` prints, which is the same for a dry run."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kiosk.cli import output

if TYPE_CHECKING:
    from kiosk.config import Config
    from kiosk.enrolment.plan import EnrolmentReport
    from kiosk.store import Person


class ReportPrinter:
    def __init__(self, *, is_dry_run: bool, as_json: bool) -> None:
        self.is_dry_run = is_dry_run
        self._as_json = as_json
        self._result_counts = Counter[str]()

    @property
    def has_refusals(self) -> bool:
        return "refused" in self._result_counts

    def print_reports(self, reports: Iterable[EnrolmentReport]) -> None:
        """Print `reports` in the order of their lines, and those without a line last."""
        for report in sorted(reports, key=lambda report: (report.line is None, report.line)):
            self._result_counts[report.result] += 1
            self._print_report(report)

    def print_summary(self) -> None:
        summary = ", ".join(f"{count} {result}" for result, count in self._result_counts.items())
        output.print_diagnostic(
            f"Dry run, nothing was stored: {summary}." if self.is_dry_run else f"{summary}."
        )

    def warn_of_access_blockers(self, config: Config, people: Iterable[Person | None]) -> None:
        """Warn of those whom the policy would always deny. A revocation is in the person's own report."""
        from kiosk.policy.advice import describe_access_blocker

        ids_by_blocker = defaultdict(list)
        for person in people:
            if person and not person.revoked and (blocker := describe_access_blocker(person, config.policy)):
                ids_by_blocker[blocker].append(person.id)
        for blocker, (first_id, *other_ids) in ids_by_blocker.items():
            output.print_diagnostic(
                f"warning: {first_id} {blocker}" + (f" (and {len(other_ids)} more)" if other_ids else "")
            )

    def _print_report(self, report: EnrolmentReport) -> None:
        location = ", ".join(filter(None, (f"line {report.line}" if report.line else "", report.source)))
        if report.reason:
            output.print_diagnostic(f"{report.person}: refused ({location}): {report.message}")
        if self._as_json:
            output.print_json(report.to_record() | {"dry_run": self.is_dry_run})
        elif report.changes or not report.reason:
            label = {"waiting": "waiting for a face", "refused": "refused, except"}.get(
                report.result, report.result
            )
            output.print_line(f"{report.person}: {label} ({location})")
            for change in report.changes:
                output.print_line(f"  {change.describe()}")
        if report.message and not report.reason and report.result != "skipped":
            output.print_diagnostic(f"warning: {report.person} ({location}): {report.message}")
