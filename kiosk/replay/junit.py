"""A replay's comparisons as a JUnit XML report."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from kiosk.replay.expectations import Comparison
from kiosk.runtime.outputs import OutputKind

JUNIT_REPORT = OutputKind(
    "a JUnit report of `kiosk replay`",
    rb'<\?xml [^>]*>\s*<testsuites>\s*<testsuite [^>]*>\s*<testcase [^>]*name="(decision 1|no decisions)"',
)


def write_junit(path: Path, recording: str, comparisons: Sequence[Comparison]) -> None:
    name = _sanitize_xml_text(recording)
    failure_count = sum(bool(comparison.differences) for comparison in comparisons)
    report = Element("testsuites")
    suite = SubElement(
        report, "testsuite", name=name, tests=str(len(comparisons) or 1), failures=str(failure_count)
    )
    for number, comparison in enumerate(comparisons, 1):
        case = SubElement(suite, "testcase", classname=name, name=f"decision {number}")
        if comparison.differences:
            failure = SubElement(
                case, "failure", message=_sanitize_xml_text("; ".join(comparison.differences))
            )
            failure.text = "\n".join(map(_sanitize_xml_text, comparison.format_diff()))
    if not comparisons:  # CI systems treat an empty suite as an error
        SubElement(suite, "testcase", classname=name, name="no decisions")
    indent(report)
    ElementTree(report).write(path, encoding="utf-8", xml_declaration=True)


def _sanitize_xml_text(text: str) -> str:
    """Replace control characters, which XML does not allow even when escaped."""
    return "".join(character if character.isprintable() else "?" for character in text)
