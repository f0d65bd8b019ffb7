"""What `halftile.neighbors` and `halftile.cluster` share. Importing it needs scikit-learn."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "sklearn":
        raise
    raise ModuleNotFoundError(
        "halftile's estimators need scikit-learn; install it with: pip install 'halftile[sklearn]'",
        name="sklearn",
    ) from None
