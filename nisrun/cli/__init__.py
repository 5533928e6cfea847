"""The command line: its arguments, its subcommands and what it prints."""
