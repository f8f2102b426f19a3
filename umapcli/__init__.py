"""Fast, reproducible UMAP for file-based pipelines."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from umapcli.api.embedding import Result, embed
    from umapcli.api.estimator import UMAP

__version__ = "0.2.0"
__all__ = ["UMAP", "Result", "embed"]

# These load when first used: the command line needs none of them, and the estimator brings in scikit-learn.
_MODULES = {"UMAP": "umapcli.api.estimator", "Result": "umapcli.api.embedding", "embed": "umapcli.api.embedding"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'umapcli' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
