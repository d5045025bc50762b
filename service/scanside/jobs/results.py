"""What all results share: the reply's fields as attributes, and encoding and saving."""

import io
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from scanside.errors import InputError
from scanside.formats.arrays import matlab, npy
from scanside.formats.files.bids_dataset import describe_dataset
from scanside.formats.files.outgoing import Encoded, json_file
from scanside.formats.files.saving import save_files, save_folder
from scanside.formats.files.zips import zipped
from scanside.formats.limits import Reading
from scanside.jobs.job import Job
from scanside.jobs.tables import Summary
from scanside.runtime.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from scanside.formats.dicom.origin import Origin

_PNG_DPI = 130


class Record(dict[str, Any]):
    """A JSON object whose fields also read as attributes."""

    array_fields: ClassVar[Sequence[str]] = ()
    """The lists of numbers that read as arrays."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no field {name!r}. The fields are {', '.join(self)}.")
        return np.array(self[name], float) if name in self.array_fields else self._with_attributes(self[name])

    def __dir__(self) -> list[str]:
        return list(self)

    def _with_attributes(self, value: object) -> object:
        if isinstance(value, list):
            return [self._with_attributes(item) for item in value]
        return type(self)(value) if isinstance(value, dict) else value


class BaseResult(ABC):
    """Base of each job's result. It writes `json`, and `npz` and `mat` from `_arrays`."""

    job: Job
    record_type: ClassVar[type[Record]] = Record
    summary: Summary
    """Everything but the images, ready for JSON."""
    read_from: Sequence[Path] = ()
    """The files on disk that it was made from. `save` never replaces one."""
    service_files: Mapping[str, list[Encoded]] = {}
    """In a client's result, the files that the service wrote; none for a format that only it could have."""

    @property
    def warnings(self) -> list[str]:
        """Plain sentences on what to check before the result is used."""
        return list(self.summary["warnings"])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "summary":  # Asked for by copy and pickle before there is one.
            raise AttributeError(name)
        return getattr(self.record_type(self.summary), name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.summary]

    def encode(self, format: str | None = None, run: Run | None = None) -> Encoded:
        """The reply in `format`; by default, in the request's. Several files come as one zip.

        With the request's `run`, the writing keeps to its priority and its deadline.
        """
        chosen, run = self._format(format), run or Run()
        files = self.files(chosen, run)
        return files[0] if len(files) == 1 else zipped(files, f"{self.job.name}_{chosen}.zip", run)

    def encode_with(self, other_format: str, run: Run) -> Encoded:
        """A zip with a folder for the request's format and one for another, each named after its format."""
        files = (
            replace(file, filename=f"{format}/{file.filename}")
            for format in dict.fromkeys((self._format(None), self._format(other_format)))
            for file in self.files(format, run)
        )
        return zipped(files, f"{self.job.name}.zip", run)

    def save(self, path: str | PathLike[str], *, format: str | None = None, force: bool = False) -> None:
        """Writes the whole file or none of it. The suffix picks the format; only `force` overwrites."""
        target, suffix = Path(path).expanduser(), self.job.output_suffix(path)
        if format is None and self._format(None) in self.job.suffixes.get(suffix, ()):
            format = self._format(None)
        chosen = self.job.format_for(path, format and self._format(format))
        if not suffix:
            save_folder(
                target,
                self.files(chosen),
                force,
                self._earlier(chosen, target, None, ".nii.gz"),
                self.read_from,
            )
        elif suffix.startswith(".nii"):
            stem, ending = target.name[: -len(suffix)], target.name[-len(suffix) :]
            files = {target.with_name(file.filename): file for file in self._nifti(stem, ending, Run())}
            twin = target.with_name(stem + (".nii.gz" if suffix == ".nii" else ".nii"))
            if len(files) > 1 and twin.exists():
                raise InputError(f"output: would share its sidecar with {str(twin)!r}. Choose another name.")
            save_files(files, force, self._earlier(chosen, target.parent, stem, ending), self.read_from)
            describe_dataset(target)
        else:
            save_files({target: self.encode(chosen)}, force, inputs=self.read_from)

    def plot(self) -> "Figure":
        """A matplotlib figure of the result."""
        raise NotImplementedError

    def files(self, format: str, run: Run | None = None) -> list[Encoded]:
        """The files of one format, the main one first."""
        if format in self.service_files:
            if not self.service_files[format]:
                raise InputError(
                    f'format: only the service can write {format}. Add format="{format}" to the call.'
                )
            return self.service_files[format]
        name, run = self.job.name, run or Run()
        match format:
            case "json":
                return [json_file(self.summary, f"{name}.json")]
            case "npz":
                texts = {"summary": self._summary_text(), **self._texts()}
                arrays = {name: np.array(text) for name, text in texts.items()} | self._arrays()
                return [npy.write_npz(arrays, f"{name}.npz", run)]
            case "mat":
                return [matlab.write({**self._arrays(), "summary": self._summary_text()}, f"{name}.mat", run)]
            case "nifti":
                return self._nifti(None, ".nii.gz", run)
            case "html":
                return [Encoded("text/html; charset=utf-8", f"{name}.html", [self._html().encode()])]
            case "png":
                self.plot().savefig(picture := io.BytesIO(), format="png", dpi=_PNG_DPI)
                return [Encoded("image/png", f"{name}.png", [picture.getvalue()])]
        return self._own_files(format, run)

    def _format(self, format: str | None) -> str:
        if format is None:
            return str(self.summary["options"]["format"])
        return str(self.job.options.parse({"format": format}).model_dump()["format"])

    def _summary_text(self) -> str:
        # ASCII, because MATLAB and Octave disagree on how a .mat holds other characters.
        return to_json(self.summary, ensure_ascii=True, inf_nan_mode="null").decode()

    def _earlier(self, format: str, folder: Path, stem: str | None, suffix: str) -> Iterable[Path]:
        """The files of an earlier result that was saved in the same place."""
        return ()

    def _texts(self) -> dict[str, str]:
        """What else an .npz holds as strings."""
        return {}

    @abstractmethod
    def _arrays(self) -> dict[str, NDArray[Any]]:
        """What an .npz or .mat holds after the summary. The console draws them in this order."""

    def _nifti(self, stem: str | None, suffix: str, run: Run) -> list[Encoded]:
        """With a `stem`, the main file is `stem + suffix`."""
        raise NotImplementedError

    def _html(self) -> str:
        raise NotImplementedError

    def _own_files(self, format: str, run: Run) -> list[Encoded]:
        """The formats that only this job has."""
        raise NotImplementedError


def read_npz(content: bytes | memoryview) -> tuple[Summary, dict[str, NDArray[Any]]]:
    """The summary of an `npz` reply, and its other entries."""
    with np.load(io.BytesIO(content), allow_pickle=False) as stored:
        arrays = dict(stored)
    return json.loads(str(arrays.pop("summary"))), arrays


def finished(summary: Summary, recognised: Summary, reading: Reading, began: float) -> Summary:
    """A solver's summary, with what reading found and said. `began` is from `time.perf_counter`."""
    return summary | {
        "input": recognised,
        "warnings": [*reading.warnings, *summary["warnings"]],
        "timing_ms": summary["timing_ms"] | {"total": 1e3 * (time.perf_counter() - began)},
    }


def require_study(origin: "Origin | None") -> "Origin":
    """The source's DICOM headers, which derived series need. Raises `InputError` if there are none."""
    if origin is None:
        raise InputError(
            "format: dicom adds series to the source's study, so it needs DICOM images. Use nifti."
        )
    return origin
