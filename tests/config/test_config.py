import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiosk.config import Config, document, load_config
from kiosk.config.base import Section
from kiosk.errors import KioskError
from tests.support.sites import run_kiosk

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.fixture
def write_config(tmp_path):
    def write_text(text, encoding="utf-8"):
        (tmp_path / "kiosk.yaml").write_text(text, encoding=encoding)
        return tmp_path / "kiosk.yaml"

    return write_text


def test_paths_are_relative_to_the_config_file(write_config, tmp_path):
    config = load_config(write_config("models: weights\nstore:\nrecognition:\n  calibration: /etc/c.json"))
    assert (config.site_directory, config.models) == (tmp_path, tmp_path / "weights")
    assert (config.store.path, config.recognition.calibration) == (tmp_path / "store.db", Path("/etc/c.json"))


def test_option_overrides_environment_which_overrides_working_directory(write_config, tmp_path, monkeypatch):
    write_config("terminal: here")
    for name in ("environment", "option"):
        (tmp_path / name).write_text(f"terminal: {name}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KIOSK_CONFIG", raising=False)
    assert load_config().terminal == "here"
    monkeypatch.setenv("KIOSK_CONFIG", "environment")
    assert (load_config().terminal, load_config("option").terminal) == ("environment", "option")


@pytest.mark.parametrize("text", ["no", "0123", "123", "1e3", "2027-01-01"])
def test_text_values_are_not_coerced(write_config, text):
    assert load_config(write_config(f"terminal: {text}")).terminal == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_notepad_encodings_are_read(write_config, encoding):
    config = load_config(
        write_config("recognition:\r\n  stranger_rate: 1e-4\r\n  liveness: No\r\n", encoding)
    )
    assert (config.recognition.stranger_rate, config.recognition.liveness) == (0.0001, False)


def test_overrides_replace_settings(write_config):
    overrides = [
        "mode=monitor",
        "events.endpoint=tcp://[::1]:5",
        "policy.schedules.a=[mon 08:00-09:00, always]",
    ]
    config = load_config(write_config("mode: door\nevents:"), [*overrides, "models=/my #1: models"])
    assert (config.mode, config.events.endpoint) == ("monitor", "tcp://[::1]:5")
    assert (len(config.policy.schedules["a"]), config.models) == (2, Path("/my #1: models"))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("recognition:\n  livenes: true", "recognition.livenes: unknown key; did you mean liveness?"),
        ("mode: door\nmode: monitor", "line 2: the key mode is given twice"),
        ("mode: gate", "mode: input should be 'door' or 'monitor'"),
        ("recognition: {stranger_rate: 0}", "recognition.stranger_rate"),
        ("recognition: {stranger_rate: 0.06}", "recognition.stranger_rate"),
        ("recognition: {stranger_rate: nan}", "recognition.stranger_rate"),
        ("recognition: {liveness: }", "recognition.liveness"),
        ("recognition: 3", "recognition: expected"),
        ("policy: {timezone: Mars/Olympus}", "policy.timezone"),
        ("policy: {timezone: Europe}", "policy.timezone"),
        ("policy: {schedules: {a: [mon 8-9]}}", "policy.schedules.a.0"),
        ("policy: {schedules: {a: [mo-fr 08:00-09:00]}}", "'mo' is not a day"),
        ("policy: {schedules: {a: [mon 08:00-08:00]}}", "two different times"),
        ("policy: {schedules: {a: always}, holidays: [01/02/2027]}", "policy.holidays"),
        ("policy: {holidays: [2027-01-01]}", "none is set"),
        ("version: 2\nnew_key: 1", "version 2 is newer"),
        ("# nothing", "is empty"),
        ("- a", "key: value"),
        ("mode: door\n\tterminal: a", "line 2"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("mode: !!python/name:os.system", "tags"),
        ("mode: door\n---\nmode: monitor", "more than one"),
        ("mode: \0", "not text"),
        pytest.param("a: " + "[" * 100_000, "nested", id="deep"),
        pytest.param("#" * 300_000, "larger", id="large"),
    ],
)
def test_invalid_file_gives_one_error_line_with_its_name(write_config, text, expected_message):
    error_message = run_kiosk("people", "list", "--config", write_config(text)).error_message
    assert "kiosk.yaml" in error_message
    assert expected_message in error_message


@pytest.mark.parametrize("override", ["mode", "mode.x=1", "event.endpoint=x", "mode=[", "terminal=../a"])
def test_invalid_override_is_named_in_the_error(write_config, override):
    assert (
        f"--set {override[:4]}"
        in run_kiosk("people", "list", "-c", write_config("mode: door"), "--set", override).error_message
    )


@given(st.text(alphabet="ab01 :-[]{},&*!?|>'\"#%\n\t\\U", max_size=30))
def test_arbitrary_text_is_parsed_or_rejected(text):
    with contextlib.suppress(KioskError):
        assert isinstance(document.parse_yaml(text, "text"), dict | list | str | int | None)


def iter_setting_keys(section, prefix=""):
    for name, value in section:
        yield from (
            iter_setting_keys(value, f"{prefix}{name}.") if isinstance(value, Section) else [prefix + name]
        )


def test_documentation_lists_exactly_the_settings():
    documented_keys = re.findall(
        r"^\| `([a-z_.]+)` \|", (PROJECT_ROOT / "docs/configuration.md").read_text(), re.MULTILINE
    )
    assert set(documented_keys) == set(iter_setting_keys(Config()))


@pytest.mark.parametrize("file", sorted((PROJECT_ROOT / "config").glob("*.yaml")), ids=lambda file: file.name)
def test_example_configurations_load(file):
    assert load_config(file).terminal != Config().terminal
