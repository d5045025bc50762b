"""The `RF_SHIMS` table, pasted into a sequence and loaded by pypulseqpp, an independent reader."""

import re

import numpy as np
import pypulseqpp as pulseq
import pytest

from scanside import design_shim
from tests.shim.cases import ring_maps
from tests.shim.scanner import text_of


def sequence_text(path, slices, placeholders=None):
    """A pulse and a slice label for each slice, without the signature that an edit would break."""
    sequence = pulseq.Sequence()
    pulse = pulseq.make_block_pulse(np.pi / 2, duration=1e-3, use="excitation")
    for index in range(slices):
        shim = [] if placeholders is None else [pulseq.make_rf_shim(placeholders[index])]
        sequence.add_block(pulse, pulseq.make_label("SLC", "SET", index + 1), *shim)
    sequence.write(str(path))
    return path.read_text().split("[SIGNATURE]")[0]


def with_a_new_table(text, table, slices):
    """Puts each block's shim at the head of its chain of extensions, and pastes the table."""
    kind = re.search(r"^extension RF_SHIMS (\d+)", table, re.MULTILINE)[1]
    blocks, before, listed, after = re.fullmatch(
        r"(.*?\[BLOCKS\].*?\n\n)(.*\[EXTENSIONS\]\n)(.*?\n)\n(.*)", text, re.DOTALL
    ).groups()
    blocks = re.sub(
        r"(?m)^( *\d+(?: +\d+){6} +)(\d+)$", lambda row: f"{row[1]}{slices + int(row[2])}", blocks
    )
    shims = "".join(f"{slices + shim} {kind} {shim} {shim}\n" for shim in range(1, slices + 1))
    return f"{blocks}{before}{listed}{shims}\n{table}{after}"


def with_new_rows(text, table):
    rows = table.split("extension RF_SHIMS")[1].partition("\n")[2]
    return re.sub(r"(?<=^extension RF_SHIMS \d\n)(.+\n)+\n", rows, text, flags=re.MULTILINE)


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize(("channels", "slices"), [(8, 3), (16, 3), (8, 80), (16, 80)])
def test_the_pasted_table_gives_the_flip_angle_and_keeps_the_labels(tmp_path, channels, slices, has_table):
    b1, mask = ring_maps(channels=channels, size=10, slices=slices)
    result = design_shim(b1, mask, mode="slice")
    table = text_of(result, "pulseq")
    assert max(map(len, table.splitlines())) < 255
    assert max(map(len, text_of(design_shim(b1, mask), "pulseq").splitlines())) < 255
    path = tmp_path / "pasted.seq"
    if has_table:
        placeholders = np.arange(1, slices + 1)[:, None] * np.ones(channels) / slices
        path.write_text(with_new_rows(sequence_text(path, slices, placeholders), table))
    else:
        path.write_text(with_a_new_table(sequence_text(path, slices), table, slices))

    sequence = pulseq.Sequence()
    sequence.read(str(path))
    default_shim = result.baseline.weights / result.baseline.scale
    nominal = np.abs(b1 @ default_shim)[mask].mean()
    for index, shim in enumerate(result.shims):
        block = sequence.get_block(index + 1)
        field = np.abs(b1[:, :, index] @ np.ravel(block.rf_shim.shim_vector))[mask[:, :, index]]
        assert field.mean() / nominal == pytest.approx(shim.reached, abs=1e-3)
        assert field.std() / field.mean() == pytest.approx(shim.metrics.cov, abs=1e-3)
    assert list(sequence.evaluate_labels(evolution="blocks")["SLC"]) == list(range(1, slices + 1))


def test_rows_that_no_number_of_digits_can_fit_are_named():
    b1, mask = ring_maps(channels=32, size=12, slices=1)
    assert "too long for Pulseq's C++ reader" in text_of(design_shim(b1, mask), "pulseq")
