"""A site file and a spool of release 0.1.0 open whole, and the spool's work is delivered.

That release's node made `node/spool` from simulated scans of two slices. Each series' `PatientID` names its
state: `waiting` for the quiet time, `undelivered` (as is `shim`), `refused` for a missing time, `cut` by an
abort after one slice, `stuck` under a rule that is gone, and the `remnant` of a scan that was delivered.
"""

import shutil

import numpy as np
from pydicom import dcmread

import scanside
from scanside.cli import main
from scanside.gateways.site import read_site
from tests.formats import scans
from tests.gateways.conftest import console, serving, spool  # noqa: F401
from tests.gateways.peers import assert_stored, named, text_of
from tests.released.make import HERE
from tests.servers import free_port, until


def test_the_site_file_keeps_its_meaning():
    site = read_site(HERE / "node/site.toml")
    node, (t1rho, shim) = site.dicom, site.dicom.rules
    assert (node.port, node.callers, node.spool_bytes, node.keep_hours) == (41112, ["MR1", "MR2"], 2**26, 48)
    assert (t1rho.job, t1rho.callers, t1rho.scans.options.tsl_ms) == ("t1rho", ["MR1"], (1, 10, 30, 60))
    assert (shim.slices, shim.quiet_s, shim.files) == (1, 0.4, {"mask": HERE / "node/mask.npy"})
    assert (shim.send_to.port, site.mrd.port, site.mrd.options["model"]) == (40104, 49002, "mono")


def test_the_spool_is_delivered(serving, console, spool, site, tmp_path, capsys):  # noqa: F811
    path = shutil.copytree(HERE / "node", tmp_path, dirs_exist_ok=True) / "site.toml"
    for old, new in {41112: console.node_port, 40104: console.port, 49002: free_port()}.items():
        path.write_text(path.read_text().replace(f"= {old}", f"= {new}"))
    site(site=path)
    assert main(["spool"]) == 0
    states = [line.split()[3] for line in capsys.readouterr().out.splitlines() if line[0] != " "]
    assert sorted(states) == ["refused", "stuck", *2 * ["undelivered"], *3 * ["waiting"]]
    field_map = next(f.parent for f in spool.files("*/*.dcm") if dcmread(f).PatientID == "shim")
    field = scanside.design_shim(sorted(field_map.glob("*.dcm")), np.load(tmp_path / "mask.npy")).field

    console.listen()
    with serving(path):
        until(lambda: len(spool.files("*/")) == len(spool.files("*/note.json")) == 3, timeout_s=120)
    left = sorted(dcmread(file).PatientID for file in spool.files("*/*.dcm"))
    assert left == 4 * ["cut"] + 6 * ["refused"] + 2 * ["stuck"]

    def sent_for(patient):
        return [image for image in console.received if image.PatientID == patient]

    images, _ = scans.decays((12, 10, 2))
    t1rho_ms = scanside.fit_t1rho(images, scans.TSL_MS, noise="gaussian", motion="none").t1rho_ms
    for patient in ("waiting", "undelivered"):
        assert_stored(named(sent_for(patient), "t1rho_ms"), t1rho_ms)
    assert_stored(named(sent_for("shim"), "predicted_b1"), field)
    for patient in ("refused", "cut"):
        assert named(sent_for(patient), "error") == sent_for(patient) != []
    assert "record 1, 10, 30 ms" in text_of(sent_for("refused"))
    assert not sent_for("remnant") and not sent_for("stuck")
