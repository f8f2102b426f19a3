"""Fast, reproducible UMAP for file-based pipelines."""

__version__ = "0.2.0"
