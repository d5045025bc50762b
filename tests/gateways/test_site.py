"""The site file."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from scanside.errors import SetupError
from scanside.gateways.site import read_site

ROOT = Path(__file__).parents[2]
EXAMPLE, MRD_EXAMPLE = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/scanner.md").read_text(), re.DOTALL)


def test_the_manuals_example_as_notepad_saves_it(tmp_path):
    (tmp_path / "site.toml").write_text(EXAMPLE + MRD_EXAMPLE, "utf-8-sig", newline="\r\n")
    site = read_site(tmp_path / "site.toml")
    assert site.dicom.spool == tmp_path / "spool"
    assert site.dicom.rules[0].scans.options.tsl_ms == (1, 10, 30, 60)
    assert site.mrd.port == read_site(ROOT / "deploy/openrecon/site.toml").mrd.port == 9002


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "has version 2"),
        ("callers", "caller", "dicom: 'caller': unknown option. Did you mean callers?"),
        ('["MR1"]', "[]", "dicom.callers: "),
        ('job = "shim"', 'job = "shin"', "dicom.rules.2.job: 'shin' is no job for a console. Use shim or"),
        ("tsl_ms", "tsl", "dicom.rules.1: 'tsl': unknown option"),
        ("model =", "format =", "format is decided by this door"),
        ("SeriesDescription", "Description", "is no DICOM keyword"),
        ("SeriesDescription", "Rows", "not stored as text"),
        ('"SCANSIDE"', '"SCANSIDE_RESEARCH_NODE"', "1 to 16"),
        ("quiet_s = 10", "tls = true", "SCANSIDE_TLS_CERT"),
        ('job = "shim"', 'job = "shim"\nfiles = { vops = "absent.mat" }', "there is no"),
        ("[dicom]", '[mrd]\nhost = "0.0.0.0"\n[dicom]', "MRD has no authentication"),
        ("[dicom]", "[dicom", "TOML"),
        ("[1, 10, 30, 60]", "[0.001, 0.01, 0.03, 0.06]", "look like seconds"),
        ('model = "mono"', 'model = "biexp", skip = "first"', "3 distinct times"),
        ("[dicom]", "[mrd]\noptions = { tsl_ms = [10] }\n[dicom]", "1 distinct times"),
        ('job = "shim"', 'job = "shim"\nfiles = { vops = "site.toml" }', "dicom.rules.2: vops: "),
        ('job = "shim"', 'job = "shim"\nvops = "a.mat"', "Write files = { vops = ... }"),
    ],
)
def test_a_mistake_stops_the_start_and_is_named(tmp_path, old, new, message):
    (tmp_path / "site.toml").write_text(EXAMPLE.replace(old, new))
    with pytest.raises(SetupError, match=re.escape(message)):
        read_site(tmp_path / "site.toml")


@pytest.mark.parametrize(
    ("text", "loaded"), [("", []), (EXAMPLE, ["pynetdicom"]), (MRD_EXAMPLE, ["ismrmrd"])]
)
def test_a_library_is_imported_only_for_its_door(site, tmp_path, text, loaded):
    (tmp_path / "site.toml").write_text(text)
    site(site=tmp_path / "site.toml")
    code = "import sys, scanside.gateways as g; g.configured_gateways(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in ("pynetdicom", "ismrmrd") if name in modules] == loaded
