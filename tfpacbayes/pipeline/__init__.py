"""From data to a pushed model with a report, in stages that are cached and can be resumed.

Nothing here imports TensorFlow until a stage has to run.
"""

from tfpacbayes.pipeline.methods.recipe import Job, Recipe
from tfpacbayes.pipeline.result import Result
from tfpacbayes.pipeline.stages import run

__all__ = ["Job", "Recipe", "Result", "run"]
