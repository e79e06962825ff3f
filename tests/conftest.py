import os
import signal

import pytest
from hypothesis import settings

from tests.support.models import DATA_DIRECTORY

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # Under nohup or in a background job, child processes would inherit that these signals are ignored.
    for signal_number in signal.SIGHUP, signal.SIGINT:
        if signal.getsignal(signal_number) is signal.SIG_IGN:
            signal.signal(signal_number, lambda *_: None)


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of real face data, which is not part of the repository."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"no real test data at {DATA_DIRECTORY}; set KIOSK_TEST_DATA")
    return DATA_DIRECTORY


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"no test may be skipped in CI: {report.longrepr}"
    return report
