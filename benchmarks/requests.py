"""A case at one size, as arrays, files and options."""

import shutil
from dataclasses import replace
from functools import cached_property

import numpy as np

import scanside
from benchmarks.formats import Files
from tests.formats import scans


class Shelf:
    """Keeps the inputs that cases share, since making ten knees takes longer than fitting them."""

    def __init__(self, size, folder):
        self.size, self.folder, self._kept, self._figures = size, folder, {}, {}

    def get(self, key, make):
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def figure(self, key, measure):
        """Kept to the end."""
        if key not in self._figures:
            self._figures[key] = measure()
        return self._figures[key]

    def place(self, key):
        return self.folder / str(hash(key))

    def keep_only(self, cases):
        """Each key starts with a subject, and may go on with the argument that it is made from."""
        for key in list(self._kept):
            if not any(
                key[0] is case.subject
                and {*key[1:2]} <= {*case.arguments.values(), *case.bench.plain.values()}
                for case in cases
            ):
                del self._kept[key]
                shutil.rmtree(self.place(key), ignore_errors=True)


class Request:
    def __init__(self, case, shelf):
        self.case, self.job, self.shelf = case, case.job, shelf
        self.subject = shelf.get((case.subject,), lambda: case.subject(shelf.size))
        self.parts, self.options = {}, {}
        for name, given in case.arguments.items():
            if isinstance(given, Files):
                self.parts[name] = self._on_disk(given, given.write)
            elif not callable(given):
                self.options[name] = given
            elif isinstance(
                value := shelf.get((case.subject, given), lambda g=given: g(self.subject)), np.ndarray
            ):
                self.parts[name] = value
            else:
                self.options[name] = value
        self.plain_options = {name: value for name, value in self.options.items() if name in case.bench.kept}
        self.format = self.job.options.parse(self.options).format

    def _on_disk(self, argument, write):
        key = (self.case.subject, argument, "files")

        def paths():
            return sorted(scans.folder_of(write(self.subject), self.shelf.place(key)).iterdir())

        return self.shelf.get(key, paths)

    @cached_property
    def paths(self):
        """Each part's files, an array being an .npy."""
        return {
            name: part
            if isinstance(part, list)
            else self._on_disk(self.case.arguments[name], lambda _, part=part: [scans.npy(part)])
            for name, part in self.parts.items()
        }

    @property
    def main(self):
        return next(iter(self.parts.values()))

    @property
    def fields(self):
        """The options as text."""
        return {
            name: ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            for name, value in self.options.items()
        }

    def solve(self, door=scanside):
        """Through the package, or a client."""
        return getattr(door, self.case.bench.function)(**self.parts, **self.options)

    @cached_property
    def plain(self):
        """The job's plain call on this subject, with the case's model, mode or kind and no other change."""
        bench = self.case.bench
        arguments = {
            name: each for name, each in bench.plain.items() if name not in bench.kept
        } | self.plain_options
        if arguments == self.case.arguments:
            return self
        return Request(replace(self.case, arguments=arguments), self.shelf)

    @property
    def files(self):
        """Those that the Python door reads."""
        return {path for part in self.parts.values() if isinstance(part, list) for path in part}
