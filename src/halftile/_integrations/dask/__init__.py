"""The task graphs behind `halftile.dask`. Importing it needs the dask extra."""

try:
    import dask  # noqa: F401
    import scipy  # noqa: F401
except ModuleNotFoundError as error:
    if error.name not in ("dask", "scipy"):
        raise
    raise ModuleNotFoundError(
        f"halftile.dask needs {error.name}; install it with: pip install 'halftile[dask]'",
        name=error.name,
    ) from None
