"""scikit-learn's checks on input, less its pass for NaN: halftile finds those as it reads."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, check_X_y, validate_data

from halftile.arrays import BF16, F32, is_torch, view_of

# As scikit-learn says it of anything but the targets and the weights, and as halftile does.
_NOT_FINITE = re.compile(r"(?:^Input (?!y |sample_weight ).*?contains|: \w+ has) (NaN|infinity)")


def _unwrapped(X: Any) -> Any:
    """NumPy cannot read a BF16 tensor by itself."""
    return view_of(X, "check_array", "X") if is_torch(X) else X


def _is_bfloat16(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype == BF16


def _options(estimator: Any, X: Any) -> dict[str, Any]:
    return {
        "estimator": estimator,
        "accept_sparse": "csr",
        "order": "C",
        "ensure_all_finite": False,
        "dtype": None if _is_bfloat16(X) else "numeric",
    }


def checked(estimator: Any, X: Any) -> Any:
    """X as an array or a sparse matrix. The estimator does not change."""
    X = _unwrapped(X)
    return check_array(X, input_name="X", **_options(estimator, X))


def checked_with_targets(estimator: Any, X: Any, y: Any) -> tuple[Any, Any]:
    X = _unwrapped(X)
    X, y = check_X_y(X, y, multi_output=True, **_options(estimator, X))
    return X, y


def remember_features(estimator: Any, X: Any, columns: int) -> None:
    validate_data(estimator, X, skip_check_array=True, ensure_2d=False)
    estimator.n_features_in_ = columns


def compare_features(estimator: Any, X: Any) -> None:
    validate_data(estimator, X, skip_check_array=True, reset=False)


def for_sklearn(X: Any) -> Any:
    """X itself, or in float32 if it is BF16, which scikit-learn refuses."""
    viewed = _unwrapped(X)
    return viewed.astype(F32) if _is_bfloat16(viewed) else X


@contextlib.contextmanager
def naming_the_row(X: Any) -> Iterator[None]:
    """Give an error about NaN or infinity scikit-learn's opening words, and the value's place."""
    try:
        yield
    except ValueError as error:
        complaint = _NOT_FINITE.search(str(error))
        if complaint is None or X is None:
            raise
        rows, what = checked(None, for_sklearn(X)), complaint[1]
        place = _first(rows, np.isnan if what == "NaN" else np.isinf)
        if place is None:
            raise
        if what == "infinity":
            what += f" or a value too large for {rows.dtype!r}"
        raise ValueError(
            f"Input X contains {what}. The first is in row {place[0]}, column {place[1]}; drop the "
            "row, or fill the value in (see sklearn.impute)"
        ) from None


def _first(rows: Any, is_bad: np.ufunc) -> tuple[int, int] | None:
    bad = is_bad(rows.data if issparse(rows) else rows)
    if not bad.any():
        return None
    at = int(bad.argmax())
    if issparse(rows):
        return int(np.searchsorted(rows.indptr, at, "right")) - 1, int(rows.indices[at])
    return divmod(at, int(bad.shape[1]))
