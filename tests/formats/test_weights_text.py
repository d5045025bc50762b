"""Weights as people type and save them."""

import io

import numpy as np
import pytest

from scanside import design_shim
from scanside.formats.files.incoming import Upload
from scanside.formats.shim.weights_text import parse_weights
from tests.formats.reading import refused
from tests.formats.scans import coil

B1, MASK = coil(), np.ones((12, 10, 3), bool)


def saved_by_numpy(rows, header):
    text = io.StringIO()
    np.savetxt(text, rows, header=header)
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "0.5 0 1 90 2 -180 ",
        "0.25, 0, 0.5, 90, 1, \u2212180\r\n# scale: 2\r\n",
        "[0.5; 0; 1; 90; 2; -180]",
        "0.5\t0\n1\t90°\n2\t-180\n\n",
        "# magnitude and phase of the default shim\n0.5 0\n1 90\n2 -180",
        'Default shim\n\nPhase (deg);note;Magnitude\n0;a;0.5\n90;"b;c";1\n-180;;2\n',
        "Channel\tmag\tphase (°)\nTx1\t0.5\t0\nTx2\t1\t90\nTx3\t2\t-180\n",
        "channel,magnitude,phase\n3,2,-180\n1,0.5,0\n2,1,90\n",
        "ch amplitude [V] angle [deg]\n2 2 -180\n1 1 90\n0 0.5 0\n",
        "Magnitude and phase of CP\nmag;phase\nV;deg\n0,5;0,0\n1,0;90\n2;-180\n",
        "real,imag,magnitude,phase\n0.5,0,0.5,0\n0,1,1,90\n-2,0,2,-180\n",
        "Channel #,Magnitude,Phase\n3,2,-180\n1,0.5,0\n2,1,90\n",
        "Kanal;Amplitude;Phase\n3;2;-180\n1;0,5;0\n2;1;90\n",
        "#,Magnitude,Phase\n3,2,-180\n1,0.5,0\n2,1,90\n",
        "Channel # Magnitude Phase\n3 2 -180\n1 0.5 0\n2 1 90\n",
        ",element,magnitude,phase_deg\n0,Tx-3,2,-180\n1,Tx-1,0.5,0\n2,Tx-2,1,90\n",
        "Scale = 2 V\nmag,phase\n0.25,0\n0.5,90\n1,-180\n",
        '"#scale: 2",,\n0.25,0,0.5,90,1,-180\n',
        "mag1,phase1,mag2,phase2,mag3,phase3\n0.5,0,1,90,2,-180\n",
        saved_by_numpy([[0, 0.5], [90, 1], [-180, 2]], "phase magnitude"),
    ],
)
def test_weights_as_people_type_them(text):
    np.testing.assert_allclose(parse_weights(text), [[0.5, 1j, -2]], atol=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no weights"),
        ("1 0 1", "whole number of pairs"),
        ("0,5 0 0,5 90 0,5 0 0,5 90", "decimal mark"),
        ("-1 0 1 0 1 0 1 0", "negative"),
        ("1 0 1 nan", "line 1"),
        ("1 0 1 0", "has 2 pairs"),
        ("1 0 1 0 1 0 1 0\n1 0 1 0 1 0 1 0", "holds 2"),
        ("0.5 0 0.5 1.571 0.5 3.142 0.5 4.712", "radians"),
        (saved_by_numpy([[1, 0], [1, 30], [1, 0], [1, 0]], "mag phase_rad"), "radians"),
        ("mag,phase\n-,rad\n1,0\n1,30\n1,0\n1,0", "radians"),
        ("0.5 0.5 0.5 0.5 0 90 180 270", "all the magnitudes"),
        ("ch,mag,phase\n1,1,0\n2,1,90\n2,1,90\n4,1,0", "missing or repeated"),
        ("real,imag,phase\n1,0,0\n0,1,90\n1,0,0\n0,1,90", "line 1"),
        ("1 0 1 90 1 0 1 90\n# scale: 2\n# scale: 3", "scale"),
        ("Channel,Amplitude (dB),Phase\n1,0,0\n2,3,90\n3,6,170\n4,1,-85", "decibels"),
        ("# in dB\n1 0 3 90 6 170 1 -85", "decibels"),
        ("amplitude (%),phase\n50,0\n45,90\n55,170\n50,-85", "unit .* column 1"),
        ("amplitude_mv phase\n50 0\n45 90\n55 170\n50 -85", "unit .* column 1"),
        ("mag,phase\nW,deg\n1,0\n1,90\n1,0\n1,90", "unit .* column 1"),
        ("mag^2,phase\n1,0\n1,90\n1,0\n1,90", "unit .* column 1"),
        ("mag,phase/π\n1,0\n1,9\n1,0\n1,9", "unit .* column 2"),
        ("coil,mag,phase\nd,1,0\nc,1,90\nb,1,0\na,1,90", "column 1 is not understood"),
        ("mag,phase,gain\n1,0,1.1\n1,90,0.9\n1,0,1\n1,90,1", "column 3 is not understood"),
        ("ch,port,mag,phase\n2,4,1,0\n1,3,1,90\n3,2,1,0\n4,1,1,90", "two columns"),
        ("mag,phase\n1,0\n2,90\nmag,phase\n1,0\n1,90\n1,0\n1,90", "line 2, above its last heading"),
        ("# scale: 1,250.5\n1 0 1 90 1 0 1 90", "line 1"),
        ("1 0 1 90 1 0 1 90\n# scale: 1 250", "line 2"),
        ("1 0 1 90 1 0 1 90\n# scale: 2 kV", "line 2"),
        ('{"shims": [{"magnitude": [0.5,0.5]}]}', "text format"),
    ],
)
def test_unclear_weights_are_refused(text, message):
    refused(f"^baseline: .*{message}", design_shim, B1, MASK, baseline=text)
    refused(f"^baseline: .*{message}", design_shim, B1, MASK, baseline=Upload("w.txt", text.encode()))


def test_a_mistyped_path_is_not_read_as_weights():
    refused("^baseline: .*not found", design_shim, B1, MASK, baseline="shims/defualt.txt")


def test_small_phases_pass_where_they_are_called_degrees():
    np.testing.assert_allclose(np.angle(parse_weights("1 0° 1 1 1 2 1 3")[0], deg=True), [0, 1, 2, 3])
    even = design_shim(
        np.tile([1, 1, 1, 1j], (4, 4, 1)), np.ones((4, 4)), weights="200 0° 200 1 200 2 200 3", target=700
    )
    text = b"".join(even.encode("text").chunks).decode()
    np.testing.assert_allclose(parse_weights(text), even.weights, rtol=1e-3)
