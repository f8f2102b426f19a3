"""Fast, reproducible UMAP for file-based pipelines."""

__version__ = "0.1.0"
