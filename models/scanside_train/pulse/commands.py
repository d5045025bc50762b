"""The `scanside-train` command for pulses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from scanside.errors import InputError
from scanside_train.outputs import Output, Switch, refuse_existing
from scanside_train.shim.recipe import Cohort

# The simulator's fields have no unit. This is about what a head coil gives at 7 T.
_SIMULATED_NT_PER_V = 50


def universal(
    cohort: Annotated[Cohort | None, Parameter(name="*")] = None,
    *,
    output: Output = Path("universal-pulse.ini"),
    force: Switch = False,
    **options: str,
) -> None:
    """Design one kT-points pulse for a cohort, for scans that have no B1+ map.

    Parameters
    ----------
    output
        The file that gets the pulse: .ini, or .seq for Pulseq.
    force
        Replace a file that is already there.
    options
        Any of `scanside pulse --help`. --flip-angle-deg and --pulse-ms are required, and so is
        --gradient-axes unless the site has set it.
    """
    if output.suffix not in (".ini", ".seq"):
        raise InputError(f"output: {output.name} is not a pulse's file. End its name in .ini or .seq.")
    refuse_existing(output, force)

    from scanside.jobs.arguments import split_arguments
    from scanside.jobs.pulse import PULSE
    from scanside.jobs.pulse.axes import FileAxes
    from scanside.jobs.tables import table
    from scanside.pulse.design import required
    from scanside_train.pulse.universal import cross_validate, read_cohort, universal_pulse
    from scanside_train.shim.subjects import subject_files

    cohort, shared = cohort or Cohort(), {name.replace("-", "_"): value for name, value in options.items()}
    request = split_arguments(PULSE, shared)[1]
    required(request, channels=1)  # Before the simulation's minutes.
    FileAxes.of(request, maps_axes_guessed=False).require()
    subjects = read_cohort(subject_files(PULSE, cohort.data) if cohort.data else _simulated(cohort), shared)
    result, errors = universal_pulse(subjects), cross_validate(subjects)
    columns = ["baseline", "own static shim", "universal", "own pulse"]
    rows = [[name, *(own[column] for column in columns)] for name, own in errors.items()]
    rows.append(["mean", *(sum(own[column] for own in errors.values()) / len(errors) for column in columns)])
    print("NRMSE of the flip angle, each subject held out of the universal pulse:")
    print(table(["", *columns], [[name, *(f"{each:.3f}" for each in row)] for name, *row in rows]))
    if worse := [name for name, own in errors.items() if own["universal"] >= own["baseline"]]:
        print(f"Warning: On {', '.join(worse)}, this pulse is no better than the baseline.")
    result.save(output, force=force)
    print(*(f"Warning: {warning}" for warning in result.warnings), f"Wrote {output}", sep="\n")


def _simulated(cohort: Cohort) -> Mapping[str, Mapping[str, object]]:
    """Each head as a file, with its centre at the isocentre."""
    import numpy as np

    from scanside.jobs.samples import sample_zip
    from scanside_train.shim.cohort import gather

    heads, what = gather(cohort)
    print(f"{what}.")
    scale = np.float32(
        _SIMULATED_NT_PER_V / np.mean([np.abs(head.b1[head.mask] @ head.baseline).mean() for head in heads])
    )
    scans = {}
    for head in heads:
        affine = np.diag([*(head.voxel_mm or ()), 1])[:, [2, 1, 0, 3]]  # The slices are sagittal.
        affine[:3, 3] = -affine[:3, :3] @ head.mask.shape / 2
        maps = sample_zip(affine, b1=scale * head.b1, mask=head.mask.view(np.uint8))
        scans[head.name] = {"b1": maps, "b1_unit": "nT/V"}
    return scans
