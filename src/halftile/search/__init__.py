"""Exact search. A low-precision product rules rows out, and float64 measures the rest."""
