"""The Python API: `embed`, and the scikit-learn estimator `UMAP`."""
