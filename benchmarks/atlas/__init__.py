"""Liao 2013's comparisons and figures, on our data."""
