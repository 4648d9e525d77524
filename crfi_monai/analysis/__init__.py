"""Measurements and quality flags computed from a mask."""
