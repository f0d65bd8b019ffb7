"""A model's files on the Hugging Face Hub, fetched one by one into the Hub's usual cache."""

import contextlib
import hashlib
from pathlib import Path

from halftile import files
from halftile.extras import import_extra
from halftile.models.errors import CheckpointError

# No caller needs to know for certain that these are absent.
_SELDOM_NEEDED = ("added_tokens.json", "special_tokens_map.json")


class Repository:
    """One commit of a model, so that its files agree with each other."""

    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._revision = name, revision
        self._snapshot: Path | None = None
        self._listed: set[str] = set()
        config = self.file("config.json")
        if config is None:
            raise CheckpointError(
                f"{name} is not a folder, and no model of that name with a config.json was found "
                "on the Hugging Face Hub or in its cache. Check the spelling and the connection; "
                "for a private model, run `hf auth login`"
            )
        # With a commit, a cached file needs no request.
        self._snapshot, self._revision = config.parent, config.parent.name
        self._listed = _cached_list(name, self._revision)

    def file(self, name: str, seldom: bool = False) -> Path | None:
        """A file's place in the cache, or None if the commit is known to have no such file."""
        hub = import_extra("huggingface_hub", "models", "halftile.models")
        errors = import_extra("huggingface_hub.errors", "models", "halftile.models")
        if self._snapshot:
            known = hub.try_to_load_from_cache(self._name, name, revision=self._revision)
            if not isinstance(known, str | None):  # the cache's record that there is no such file
                return None
            is_unlisted = self._listed and name not in self._listed
            if known is None and (is_unlisted or self._absence_record(name).exists()):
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
        except errors.RepositoryNotFoundError as error:
            if self._snapshot:
                raise self._failed(name, error) from error
            return None
        except errors.EntryNotFoundError as error:
            cause = error.__cause__
            answers = (getattr(each, "response", None) for each in (error, cause))
            if (answer := next((each for each in answers if each is not None), None)) is not None:
                if answer.status_code != 404:
                    raise self._failed(name, cause) from error
                self._record_absence(name)
                return None
            if not self._snapshot:
                return None
            if isinstance(cause, errors.OfflineModeIsEnabled | None):
                if (seldom or name in _SELDOM_NEEDED) and not self._listed:
                    return None
                raise CheckpointError(
                    f"{name} of {self._name} is not in the cache, and in offline mode halftile "
                    "cannot fetch it or learn that there is none. Load the model once without "
                    f"HF_HUB_OFFLINE, or if no file is missing, give the folder {self._snapshot}"
                ) from error
            raise CheckpointError(
                f"cannot ask the Hub whether {self._name} has a {name}, which would change the "
                "results. Check the connection, or if no file is missing, give the folder "
                f"{self._snapshot}"
            ) from error
        except Exception as error:  # The Hub's client lets its HTTP library's own errors through.
            raise self._failed(name, error) from error

    def _absence_record(self, name: str) -> Path:
        key = hashlib.sha256(f"{self._name}\n{self._revision}\n{name}".encode()).hexdigest()
        return files.cache_folder() / "absent-files" / key

    def _record_absence(self, name: str) -> None:
        """The client has such a record too, but only if the server names the commit."""
        if self._snapshot:
            record = self._absence_record(name)
            with contextlib.suppress(OSError):  # the cache may be read-only
                record.parent.mkdir(parents=True, exist_ok=True)
                record.touch()

    def _failed(self, name: str, cause: BaseException | None) -> CheckpointError:
        return CheckpointError(
            f"cannot download {name} of {self._name}: {' '.join(str(cause).split()):.200}. If the "
            "model is gated or private, run `hf auth login`; if it is on disk, give its folder"
        )


def _cached_list(name: str, commit: str) -> set[str]:
    """A commit's files, if `snapshot_download` has left their list."""
    hub = import_extra("huggingface_hub", "models", "halftile.models")
    errors = import_extra("huggingface_hub.errors", "models", "halftile.models")
    with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
        return {file.path for file in hub.get_cached_repo_tree(name, revision=commit)}
    return set()
