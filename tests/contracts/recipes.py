"""The classes of docs/extending.md. Each file in it is executed alone, as a user's would be."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


def load_recipe(file_name, class_name):
    pattern = rf"^```python\n(# {re.escape(file_name)}\n.*?)^```"
    source = re.search(pattern, PAGE.read_text("utf-8"), re.M | re.S)[1]
    namespace = {"__name__": __name__}
    exec(compile(source, file_name, "exec"), namespace)
    return namespace[class_name]


RationalQuadratic = load_recipe("rational_quadratic.py", "RationalQuadratic")
GammaFamily = load_recipe("gamma_family.py", "GammaFamily")
CosineSeries = load_recipe("cosine_series.py", "CosineSeries")
MemoryLimitedSolver = load_recipe("memory_limited_solver.py", "MemoryLimitedSolver")
