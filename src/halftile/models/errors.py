"""What goes wrong in loading or running a model."""


class CheckpointError(ValueError):
    """A checkpoint is missing or damaged, or needs something that halftile does not implement."""

    __module__ = "halftile.models"


def require_unicode(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{what} is not valid Unicode: it has the lone surrogate {text[error.start]!r}"
        ) from None
