"""The Python calls. They run the command's code, with its defaults for files."""
