"""``halftile bench knn`` and ``halftile bench dbscan``, and what they share."""
