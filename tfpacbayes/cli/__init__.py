"""The `tfpacbayes` command."""

from tfpacbayes.cli.commands import main

__all__ = ["main"]
