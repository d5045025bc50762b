"""Every case, at each size, through each door. A table per job and size, with a row per case."""

import gc
import tempfile
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.doors import DOORS, Cell, Doors, for_the_node
from benchmarks.harness import Findings, own_process
from benchmarks.jobs import BENCHES
from benchmarks.loopback import bare_echo
from benchmarks.requests import Request, Shelf
from benchmarks.site import open_site
from benchmarks.subjects import SIZES
from benchmarks.tables import amount, print_head, print_row, times
from scanside.errors import ScansideError
from scanside.jobs.catalog import JOBS
from scanside.runtime.memory import share_one_heap

_DOOR_TITLES = dict(zip(DOORS, ("Python", "HTTP", "Client", "CLI", "DICOM node", "MRD"), strict=True))
_SPARED = ("client", "mrd")
# Below this, memory is mostly fixed cost, and its ratio says little.
_LEAST_RANKED_BYTES = 10e6
_LEGEND = """A cell has the time, its ratio to the door's floor, and its peak memory in MB over idle.
Data, which is the floor for memory, is the input's and the result's arrays. A cell is empty where
the door does not offer the case. At the largest size only some cases go through the client and MRD.

| Door | Its floor |
|---|---|
| Python | The plain job with the same model, mode or kind, + the usual library for the case's formats |
| HTTP, Client, MRD | Python + a bare FastAPI echo of as many bytes |
| CLI | Python + `python -c "import numpy"` |
| DICOM node | Python + storescu for the images + pynetdicom for the results, both to storescp |"""


@dataclass
class Row:
    data_bytes: int
    peer_s: float | None
    cells: dict[str, Cell]


def report(findings: Findings, job=JOBS, size=SIZES, case=("",), door=None, only_headlines=False):
    """Each keyword lists what to run. A case is picked by a part of its name.

    Doors that are named are used for every case. Otherwise the largest size spares two of them.
    """
    for given, known in ((job, JOBS), (size, SIZES), (door or (), DOORS)):
        assert {*given} <= {*known}, f"Choose among {', '.join(known)}."
    chosen = [
        each
        for each in CASES
        if each.can_run and each.job.name in job and any(word.lower() in each.name.lower() for word in case)
    ]
    chosen = [each for each in chosen if each.headline or not only_headlines]
    node_cases = [each for each in CASES if for_the_node(each) is not None]
    rules = [(each.job.name, for_the_node(each)) for each in node_cases] or [("shim", {})]
    spared = () if door else _SPARED
    door = [name for name in DOORS if name == "python" or name in (door or DOORS)]
    share_one_heap()  # As the service does. Then all freed memory can be shed before a measurement.
    print(f"\n{_LEGEND}")
    with (
        open_site(rules) as site,
        bare_echo() as echo,
        own_process() as for_peers,
        closing(Doors(site, echo, node_cases)) as doors,
    ):
        _warm_up(doors, chosen, door)
        rows = {}
        for bench, at in product(BENCHES, (each for each in SIZES if each in size)):
            if not (cases := [each for each in chosen if each.bench is bench and at in each.sizes]):
                continue
            print(f"\n### {(title := f'{bench.job.name}, {bench.titles[at]}')}")
            print_head("Case", "Data", f"{bench.peer}, over Python", *map(_DOOR_TITLES.get, door))
            for request in _requests(cases, at):
                if at == "slice":  # One slice has kernels of its own.
                    doors.warm_up(request)
                what = f"{title}: {request.case.name}"
                unused = spared if at == "tenfold" and not request.case.headline else ()
                if cells := _cells(doors, request, [d for d in door if d not in unused], what, findings):
                    rows[request.case, at] = Row(
                        doors.data_bytes, bench.peer_seconds(request, for_peers), cells
                    )
                    _print(request.case.name, rows[request.case, at], door)
                    _rank(findings, what, at, request.case, rows)


def _requests(cases, size):
    with tempfile.TemporaryDirectory() as folder:
        shelf = Shelf(size, Path(folder))
        for index, case in enumerate(cases):
            shelf.keep_only(cases[index:])
            yield Request(case, shelf)


def _warm_up(doors, cases, names):
    """Loads each case's kernels and libraries, here and in the service, and finds the CLI's idle level."""
    for job in JOBS.values():
        if "cli" in names and any(case.job is job for case in cases):
            for request in _requests([next(case for case in CASES if case.job is job)], "tiny"):
                doors.python(request)
                doors.cli(request)
    for request in _requests(cases, "tiny"):
        doors.warm_up(request)
    gc.freeze()  # Collecting among the imports would slow each measurement of memory.
    idle = "".join(
        f", and `scanside {job}` {amount(size, 'B')}" for job, size in doors.idle_command_bytes.items()
    )
    print(f"\nImporting NumPy takes {amount(doors.import_numpy_s, 's')}{idle}.")


def _cells(doors, request, names, what, findings):
    cells = {}
    for name in names:
        try:
            if cell := getattr(doors, name)(request):
                cells[name] = cell
        except (AssertionError, ScansideError, OSError) as error:
            findings.failed.append(f"{what}, {_DOOR_TITLES[name]}: {error}")
            if not cells:
                break
    return cells


def _print(name, row, doors):
    def text(cell):
        return (
            f"{amount(cell.seconds, 's')}, {cell.seconds / cell.floor_s:.1f}×, {cell.peak_bytes / 1e6:,.0f}"
        )

    peer = (
        f"{amount(row.peer_s, 's')}, {times(row.peer_s / row.cells['python'].seconds)}" if row.peer_s else ""
    )
    cells = (text(row.cells[door]) if door in row.cells else "" for door in doors)
    print_row(name, f"{row.data_bytes / 1e6:,.1f}", peer, *cells)


def _rank(findings, what, size, case, rows):
    row, tenth = rows[case, size], rows.get((case, "whole")) if size == "tenfold" else None
    python = row.cells["python"]
    if row.peer_s:
        findings.note(f"Time over the peer's: {case.bench.peer}", what, python.seconds / row.peer_s)
    if size == "whole" and case.cost_at_most and python.seconds > case.cost_at_most * python.floor_s:
        findings.missed.append(
            f"{what}: {times(python.seconds / python.floor_s)}, not ≤ {times(case.cost_at_most)}"
        )
    for door, cell in row.cells.items():
        where = f"{what}, {_DOOR_TITLES[door]}"
        findings.note(f"Time over the floor, {_DOOR_TITLES[door]}", what, cell.seconds / cell.floor_s)
        if row.data_bytes > _LEAST_RANKED_BYTES:
            findings.note("Memory over the data", where, cell.peak_bytes / row.data_bytes)
        if tenth and (less := tenth.cells.get(door)):
            findings.note("Time for ten times the voxels", where, cell.seconds / less.seconds)
            if door == "python" and less.peak_bytes > _LEAST_RANKED_BYTES:
                findings.note("Memory for ten times the voxels", where, cell.peak_bytes / less.peak_bytes)
