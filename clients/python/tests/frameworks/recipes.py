"""Runs the code under a heading of docs/clients-python.md."""

import ast
import re
from pathlib import Path

PAGE = (Path(__file__).parents[4] / "docs/clients-python.md").read_text()


def run_recipe(heading, names):
    """The recipe finds what it uses in names, and leaves there what it defines.

    For one that awaits, the result is the coroutine to await.
    """
    names["__name__"] = "recipe"
    [source] = re.findall(rf"^#+ {heading}\n\n```python\n(.*?)```", PAGE, re.M | re.S)
    return eval(compile(source, heading, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
