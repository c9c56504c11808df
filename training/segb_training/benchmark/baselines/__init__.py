"""What users might pick instead of SEGB."""

from contextlib import redirect_stderr
from io import StringIO

with redirect_stderr(StringIO()):  # it imports Gym, which prints a notice about itself in every process
    import d3rlpy  # noqa: F401
