"""The models that `learn` and `forecast` can use: one file for each, with its settings and its documentation."""
