"""A model's files on the Hugging Face Hub, fetched one by one into the Hub's usual cache."""

from pathlib import Path

from halftile.models.errors import CheckpointError, import_extra


class Repository:
    """One commit of a model, so that its files agree with each other."""

    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._revision = name, revision
        self._is_pinned = False
        config = self.file("config.json")
        if config is None:
            raise CheckpointError(
                f"{name} is not a folder, and no model of that name with a config.json was found "
                "on the Hugging Face Hub or in its cache. Check the spelling and the connection; "
                "for a private model, run `hf auth login`"
            )
        self._revision = config.parent.name  # with a commit, a cached file needs no request
        self._is_pinned = True

    def file(self, name: str) -> Path | None:
        """A file's place in the cache. In offline mode, one that is not there counts as absent."""
        hub, errors = import_extra("huggingface_hub"), import_extra("huggingface_hub.errors")
        if self._is_pinned:
            known = hub.try_to_load_from_cache(self._name, name, revision=self._revision)
            if not isinstance(known, str | None):  # the cache's record that there is no such file
                return None
        try:
            return Path(hub.hf_hub_download(self._name, name, revision=self._revision))
        except errors.HFValidationError as error:
            raise CheckpointError(f"cannot read {self._name!r}: no such folder") from error
        except errors.GatedRepoError as error:
            raise CheckpointError(
                f"{self._name} is gated: accept its licence at "
                f"https://huggingface.co/{self._name}, then run `hf auth login` or set HF_TOKEN"
            ) from error
        except errors.RevisionNotFoundError as error:
            raise CheckpointError(f"{self._name} has no revision {self._revision!r}") from error
        except errors.RepositoryNotFoundError:
            return None
        except errors.EntryNotFoundError as error:
            cause = error.__cause__
            if (answer := getattr(cause, "response", None)) is not None:
                if answer.status_code == 404:
                    return None
                raise self._failed(name, cause) from error
            if not self._is_pinned or isinstance(cause, errors.OfflineModeIsEnabled | None):
                return None
            raise CheckpointError(
                f"cannot ask the Hub whether {self._name} has a {name}, which would change the "
                "results. Check the connection, or set HF_HUB_OFFLINE=1 to use only what is cached"
            ) from error
        except Exception as error:  # The Hub's client lets its HTTP library's own errors through.
            raise self._failed(name, error) from error

    def _failed(self, name: str, cause: BaseException | None) -> CheckpointError:
        return CheckpointError(
            f"cannot download {name} of {self._name}: {' '.join(str(cause).split()):.200}. If the "
            "model is gated or private, run `hf auth login`; if it is on disk, give its folder"
        )
