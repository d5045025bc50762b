"""The one file that makes a folder of results a BIDS derivative data set."""

import re
from contextlib import suppress
from pathlib import Path

from scanside import __version__
from scanside.errors import InputError
from scanside.formats.files.outgoing import json_file
from scanside.formats.files.saving import save_files
from scanside.formats.files.text import SOFTWARE

_LAYOUT = re.compile(r"(.*)/(sub-\w+)/(?:ses-\w+/)?anat/\2_[^/]*")
_DESCRIPTION = {
    "Name": f"{SOFTWARE} maps",
    "BIDSVersion": "1.10.0",
    "DatasetType": "derivative",
    "GeneratedBy": [{"Name": SOFTWARE, "Version": __version__}],
}


def describe_dataset(saved: Path) -> None:
    """Writes `ROOT/dataset_description.json`, if there is none, for `ROOT/sub-X/[ses-Y/]anat/sub-X_…`."""
    if found := _LAYOUT.fullmatch(saved.absolute().as_posix()):
        path = Path(found[1] or "/", "dataset_description.json")
        with suppress(InputError):  # It is there already, or the folder is not ours to write in.
            save_files({path: json_file(_DESCRIPTION, path.name, indent=2)}, force=False)
