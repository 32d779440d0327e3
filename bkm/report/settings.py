"""Any component's settings as text, read from its dataclass fields.

Arrays and long collections are given by their size alone, since they may hold rows or row labels.
"""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np
from scipy.stats import rv_continuous

from bkm.user_prior import SCIPY_EQUIVALENTS, UserPrior

MAX_LISTED_ITEMS = 8


def format_setting(value: Any, *, with_defaults: bool = False) -> str:
    """A value in the form of a constructor call: "StudentT(df=3)"."""
    if isinstance(value, UserPrior):
        return _format_user_prior(value)
    if is_dataclass(value):
        settings = get_settings(value, with_defaults=with_defaults).items()
        texts = (f"{n}={format_setting(x, with_defaults=with_defaults)}" for n, x in settings)
        return f"{type(value).__name__}({', '.join(texts)})"
    if isinstance(value, float | np.floating):
        return f"{value:.4g}"
    if isinstance(value, str):
        return f'"{value}"'
    if value is None or isinstance(value, Number | np.bool_):
        return str(value)
    if hasattr(value, "shape"):
        return f"⟨{' × '.join(f'{size:,}' for size in value.shape) or 1} values⟩"
    if not isinstance(value, Collection):
        return type(value).__name__
    if len(value) > MAX_LISTED_ITEMS:
        return f"⟨{len(value):,} values⟩"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {format_setting(x)}" for key, x in value.items()) + "}"
    return f"[{', '.join(format_setting(x, with_defaults=with_defaults) for x in value)}]"


def get_settings(component: Any, *, with_defaults: bool = False) -> dict[str, Any]:
    """The public fields of a dataclass that are set; by default only those that were changed."""
    settings = {}
    for field in fields(component):
        value = getattr(component, field.name)
        is_default = isinstance(value, Number | str | tuple) and value == field.default
        is_public = field.repr and not field.name.startswith("_")
        if is_public and value is not None and (with_defaults or not is_default):
            settings[field.name] = value
    return settings


def _format_user_prior(prior: UserPrior) -> str:
    """The arguments are named, since they can differ from PyMC's: Gamma's is a scale."""
    equivalent = SCIPY_EQUIVALENTS[prior.name]
    if isinstance(equivalent, rv_continuous):
        names = [*(equivalent.shapes or "").replace(",", " ").split(), "location", "scale"]
    else:
        names = list(inspect.signature(equivalent).parameters)
    settings = dict(zip(names, prior.arguments, strict=True))
    settings |= {name: x for name in ("lower", "upper") if (x := getattr(prior, name)) is not None}
    return f"{prior.name}({', '.join(f'{name}={x:.4g}' for name, x in settings.items())})"
