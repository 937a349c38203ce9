"""For `python -m tfpacbayes.cli`."""

from tfpacbayes.cli import main

main()
