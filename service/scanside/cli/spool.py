"""`scanside spool`: the work that the DICOM node still holds. It may run beside the service."""

from argparse import ArgumentParser
from datetime import datetime
from pathlib import Path

from scanside.errors import InputError, SetupError
from scanside.gateways.dicom.spool import NOTE, Spool, drop, images_in, read_note
from scanside.gateways.site import read_site
from scanside.options import quoted
from scanside.settings import settings

_SHOWN_DIGITS = 8


def spool(parser: ArgumentParser, arguments: list[str]) -> None:
    """Lists the spool's series, has the service try them again, or deletes them."""
    parser.add_argument("action", nargs="?", choices=["list", "retry", "drop"], default="list")
    parser.add_argument("ids", nargs="*", metavar="ID", help="As listed. For list and retry, by default all.")
    given = parser.parse_args(arguments)
    if given.action == "drop" and not given.ids:
        parser.error("drop deletes images, so it needs the ID of each series")
    held = _site_spool().series()
    chosen = [_named(held, name) for name in given.ids] or held
    if not chosen:
        print("The spool is empty.")
    for folder in chosen:
        if given.action == "list":
            print(_described(folder))
        elif given.action == "retry":
            (folder / NOTE).unlink(missing_ok=True)
            print(f"{folder.name[:_SHOWN_DIGITS]}  will be tried again by the service")
        else:
            drop(folder)
            print(f"{folder.name[:_SHOWN_DIGITS]}  dropped")


def _site_spool() -> Spool:
    path = settings().site
    if path is None or (dicom := read_site(path).dicom) is None:
        raise SetupError("There is no DICOM node. Set SCANSIDE_SITE to the service's site file.")
    return Spool(dicom.spool, dicom.spool_bytes)


def _named(held: list[Path], name: str) -> Path:
    matches = [folder for folder in held if len(name) >= _SHOWN_DIGITS and folder.name.startswith(name)]
    if len(matches) != 1:
        raise InputError(f"ID: {quoted(name)} is no series in the spool. See scanside spool list.")
    return matches[0]


def _described(folder: Path) -> str:
    note, images = read_note(folder), images_in(folder)
    came = datetime.fromtimestamp((images[0] if images else folder).stat().st_mtime)
    what = f"{note['job']} of series {note['series']}, " if "job" in note else ""
    head = f"{folder.name[:_SHOWN_DIGITS]}  {came:%Y-%m-%d %H:%M}  {note.get('state', 'waiting'):11}"
    return f"{head}  {what}{len(images)} images" + (f"\n    {note['reason']}" if note else "")
