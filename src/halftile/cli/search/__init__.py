"""The commands that take a user's file to an answer: `knn`, `dbscan`, `pairs` and `index`."""
