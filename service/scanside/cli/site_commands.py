"""`scanside serve` and `scanside doctor`."""

from argparse import ArgumentParser


def serve(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--host", help="The address to listen on. Any but loopback needs a key.")
    parser.add_argument("--port", type=int, help="The port to listen on.")
    given = parser.parse_args(arguments)
    from scanside.cli.serve import serve as run

    run(**{name: value for name, value in vars(given).items() if value is not None})


def doctor(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    from scanside.cli.doctor import doctor as run

    run()
