"""`python -m nisrun.figures NAME`, which `make fig-NAME` calls."""

from nisrun.cli.main import main


def _dispatch_arguments(arguments: list[str]) -> int:
    from nisrun.figures.command import make_figures  # numpy must load after main() limits threads

    return make_figures(arguments)


if __name__ == "__main__":
    main(_dispatch_arguments)
