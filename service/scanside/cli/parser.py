"""An argument parser whose refusals are the same as the other doors'."""

from argparse import ArgumentParser
from typing import Any, NoReturn

from scanside.errors import InputError


class Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # A shortened name could stand for another limit than the one meant.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")
