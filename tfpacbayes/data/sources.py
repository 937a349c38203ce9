"""Keeps a released module path importing. The package itself never uses it."""

from tfpacbayes.data.schema import Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.readers.sources import read_data as read_source

__all__ = ["Examples", "Schema", "Source", "read_source"]
