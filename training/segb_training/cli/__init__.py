"""The commands that work on logs and datasets, which `segb.cli.COMMANDS` names.

Each imports its libraries only when it runs, so that `--help` needs no `train` extra.
"""
