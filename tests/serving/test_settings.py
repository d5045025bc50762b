import json
import logging
import re
import stat
from pathlib import Path

import pytest

from scanside.errors import SetupError
from scanside.serving.keys import api_key
from scanside.serving.logs import JsonFormatter
from scanside.serving.tls import server_context
from scanside.settings import Settings, settings


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


def test_the_defaults_are_the_stated_ones():
    site = settings()
    assert (site.host, site.max_decoded_bytes, site.max_files, site.max_vops) == (
        "127.0.0.1",
        2**32,
        20_000,
        10_000,
    )
    assert site.max_upload_bytes > site.max_decoded_bytes


def test_sizes_and_lists_are_read_as_people_type_them(site):
    site(memory_budget_bytes="1.5GiB", max_upload_bytes="200 MB", channel_order="2, 1, 3", tsl_unit="MS")
    read = settings()
    assert (read.memory_budget_bytes, read.max_upload_bytes) == (3 * 2**29, 200_000_000)
    assert (read.channel_order, read.tsl_unit) == ((2, 1, 3), "ms")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("channel_order", "1,1,3"),
        ("conjugate_weight", "true"),
        ("apikey", "sesame"),
        ("max_upload_bytes", "0"),
        ("stall_timeout_s", "nan"),
        ("drain_delay_s", "60"),
        ("tls_key", __file__),
        ("site", "absent.toml"),
    ],
)
def test_a_bad_setting_is_named(site, name, value):
    site(**{name: value})
    with pytest.raises(SetupError, match=f"SCANSIDE_{name.upper()}"):
        settings()


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_loopback_needs_no_key(host, tmp_path):
    assert api_key(host) is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7", "mri.example.org"])
def test_any_other_address_gets_a_key_that_is_kept_private_and_located(host, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    key, path = api_key(host), tmp_path / ".config/scanside/api-key"
    assert len(key) >= 40 and api_key(host) == key == path.read_text().strip()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert str(path) in caplog.text and key not in caplog.text


def test_a_key_file_from_notepad_is_read_and_an_empty_one_stops_the_start(site, tmp_path):
    site(api_key_file=tmp_path / "key")
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    assert api_key("127.0.0.1") == "sesame"
    (tmp_path / "key").write_text("\n")
    with pytest.raises(SetupError, match="not empty"):
        api_key("127.0.0.1")


def test_a_file_that_is_no_certificate_stops_the_start(site):
    site(tls_cert=__file__)
    with pytest.raises(SetupError, match="SCANSIDE_TLS_CERT"):
        server_context()


def test_the_log_withholds_what_other_libraries_quote():
    record = logging.LogRecord("pydicom", logging.WARNING, "", 0, "Invalid value %s", ("DOE^JANE",), None)
    assert json.loads(JsonFormatter().format(record))["message"] == "Message from pydicom withheld"


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/deployment.md").read_text("utf-8")
    assert {name.lower() for name in re.findall(r"`SCANSIDE_(\w+)`", manual)} == set(Settings.model_fields)
