"""From data to a pushed model with a report, in stages that are cached and can be resumed.

`driver.py` says which stage reads what, and each file of `stages/` holds one of them. Nothing here
imports TensorFlow until a stage has to run.
"""

from tfpacbayes.pipeline.driver import run
from tfpacbayes.pipeline.methods.recipe import Job, Recipe
from tfpacbayes.report.summary import Result

__all__ = ["Job", "Recipe", "Result", "run"]
