"""`python -m nisrun` is the `nisrun` command."""

from nisrun.cli.main import main

main()
