"""scikit-learn's neighbours estimators on exact search. Only the import changes.

halftile takes dense data under the euclidean, sqeuclidean, cosine and haversine metrics.
Everything else goes to scikit-learn, and `halftile.profile` says why.
"""

from halftile._integrations.sklearn import results, validation

# isort: split
# The import above comes first, as it names the extra to install when scikit-learn is missing.

from typing import Any

import numpy as np
from sklearn import neighbors as _sklearn
from sklearn.utils.metaestimators import available_if

from halftile._integrations.sklearn.searches import KNeighborsSearch, RadiusSearch
from halftile.arrays import Array

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
]


class NearestNeighbors(KNeighborsSearch, RadiusSearch, _sklearn.NearestNeighbors):  # type: ignore[misc]
    """Exact searches for the k nearest rows, or for the rows within a radius.

    The parameters and attributes are those of `sklearn.neighbors.NearestNeighbors`. halftile
    ignores `algorithm` and `leaf_size`, and uses every thread unless `n_jobs` asks for fewer.
    `fit` keeps a copy of the rows, unless they lie in a file that is mapped for reading.

    Examples
    --------
    >>> from halftile.neighbors import NearestNeighbors
    >>> model = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
    >>> model.kneighbors([[3, 0]])
    (array([[3., 4.]]), array([[0, 1]]))
    >>> model.radius_neighbors([[3, 4]], radius=5, return_distance=False)[0]
    array([0, 1, 2])
    """


class KNeighborsClassifier(KNeighborsSearch, _sklearn.KNeighborsClassifier):  # type: ignore[misc]
    """Classify by the vote of the k nearest rows.

    The parameters and attributes are those of `sklearn.neighbors.KNeighborsClassifier`. See
    `NearestNeighbors` for what halftile makes of them.

    Examples
    --------
    >>> from halftile.neighbors import KNeighborsClassifier
    >>> model = KNeighborsClassifier(4).fit([[0], [1], [2], [7], [8]], list("aaabb"))
    >>> model.predict([[1.5]]).tolist()
    ['a']
    >>> model.predict_proba([[1.5]])
    array([[0.75, 0.25]])
    """

    # With uniform weights the inherited methods may search by themselves, so these two count the
    # votes. With any other weights they go through `kneighbors`.

    def predict(self, X: Any) -> Any:
        """Give each query the class with most votes, or the first in `classes_` of those that tie.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (queries, columns), or None
            None is the fitted rows, each leaving itself out.

        Returns
        -------
        ndarray of shape (queries,) or (queries, outputs)
        """
        if self.weights != "uniform":
            return super().predict(X)
        if why := self._leaves_the_vote(X):
            return self._hand_on(super().predict, why, X)
        winners = [classes[results.majority(votes)] for classes, votes in self._votes(X)]
        return np.stack(winners, axis=1) if self.outputs_2d_ else winners[0]

    def predict_proba(self, X: Any) -> Any:
        """Give each class its share of each query's votes.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (queries, columns), or None
            None is the fitted rows, each leaving itself out.

        Returns
        -------
        ndarray of shape (queries, classes), or a list with one for each output
            In the order of `classes_`.
        """
        if self.weights != "uniform":
            return super().predict_proba(X)
        if why := self._leaves_the_vote(X):
            return self._hand_on(super().predict_proba, why, X)
        tables = [results.shares(votes, len(classes)) for classes, votes in self._votes(X)]
        return tables if self.outputs_2d_ else tables[0]

    def _votes(self, X: Any) -> list[tuple[Array, Array]]:
        """For each output, its classes and the neighbours' places among them."""
        nearest = self.kneighbors(X, return_distance=False)
        if not self.outputs_2d_:
            return [(self.classes_, self._y[nearest])]
        return [(classes, self._y[nearest, i]) for i, classes in enumerate(self.classes_)]


class KNeighborsRegressor(KNeighborsSearch, _sklearn.KNeighborsRegressor):  # type: ignore[misc]
    """Predict the mean target of the k nearest rows.

    The parameters and attributes are those of `sklearn.neighbors.KNeighborsRegressor`. See
    `NearestNeighbors` for what halftile makes of them.

    Examples
    --------
    >>> from halftile.neighbors import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[2]])
    array([15.])
    """


class KNeighborsTransformer(KNeighborsSearch, _sklearn.KNeighborsTransformer):  # type: ignore[misc]
    """Turn rows into the sparse graph of their k nearest fitted rows.

    The parameters and attributes are those of `sklearn.neighbors.KNeighborsTransformer`. See
    `NearestNeighbors` for what halftile makes of them.

    Examples
    --------
    >>> from halftile.neighbors import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """


class RadiusNeighborsClassifier(RadiusSearch, _sklearn.RadiusNeighborsClassifier):  # type: ignore[misc]
    """Classify by the vote of the rows within a radius.

    The parameters and attributes are those of `sklearn.neighbors.RadiusNeighborsClassifier`. See
    `NearestNeighbors` for what halftile makes of them.

    Examples
    --------
    >>> from halftile.neighbors import RadiusNeighborsClassifier
    >>> model = RadiusNeighborsClassifier(2, outlier_label="b").fit([[0], [1], [2]], list("aab"))
    >>> model.predict([[1], [50]]).tolist()
    ['a', 'b']
    """

    def predict_proba(self, X: Any) -> Any:
        """Give each class its share of each query's votes.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (queries, columns), or None
            None is the fitted rows, each leaving itself out.

        Returns
        -------
        ndarray of shape (queries, classes), or a list with one for each output
            In the order of `classes_`.
        """
        if why := self._leaves_the_vote(X):
            return self._hand_on(super().predict_proba, why, X)
        # With "uniform" weights the inherited method may search by itself. None means the same, and
        # goes through `radius_neighbors`. Other threads may be using `self`, so a twin has it.
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self) | ({"weights": None} if self.weights == "uniform" else {})
        return super(RadiusNeighborsClassifier, twin).predict_proba(X)


class RadiusNeighborsRegressor(RadiusSearch, _sklearn.RadiusNeighborsRegressor):  # type: ignore[misc]
    """Predict the mean target of the rows within a radius.

    The parameters and attributes are those of `sklearn.neighbors.RadiusNeighborsRegressor`. See
    `NearestNeighbors` for what halftile makes of them.

    Examples
    --------
    >>> from halftile.neighbors import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [10.0, 20.0, 90.0]).predict([[2]])
    array([15.])
    """


class RadiusNeighborsTransformer(RadiusSearch, _sklearn.RadiusNeighborsTransformer):  # type: ignore[misc]
    """Turn rows into the sparse graph of the fitted rows within a radius of them.

    The parameters and attributes are those of `sklearn.neighbors.RadiusNeighborsTransformer`. See
    `NearestNeighbors` for what halftile makes of them.

    Examples
    --------
    >>> from halftile.neighbors import RadiusNeighborsTransformer
    >>> RadiusNeighborsTransformer(radius=2).fit_transform([[0], [2], [5]]).toarray()
    array([[0., 2., 0.],
           [2., 0., 0.],
           [0., 0., 0.]])
    """


class LocalOutlierFactor(KNeighborsSearch, _sklearn.LocalOutlierFactor):  # type: ignore[misc]
    """Find the rows that lie in sparser places than their neighbours do.

    The parameters and attributes are those of `sklearn.neighbors.LocalOutlierFactor`. See
    `NearestNeighbors` for what halftile makes of them.

    Examples
    --------
    >>> from halftile.neighbors import LocalOutlierFactor
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [50]])
    array([ 1,  1,  1,  1, -1])
    """

    @available_if(lambda self: self._check_novelty_score_samples())  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Any:
        """Score new rows, which needs ``novelty=True``.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (queries, columns)

        Returns
        -------
        ndarray of shape (queries,)
            Minus the outlier factor: about -1 for an ordinary row, and lower for an outlier.
        """
        # The inherited method checks X itself, before `kneighbors` sees it.
        with validation.naming_the_row(X):
            return super().score_samples(validation.for_sklearn(X))
