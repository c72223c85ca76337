"""Hub repositories for models trained on a user's text: private unless the user asks for public."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers import PreTrainedModel

from dualft.errors import DualftError, OptionError

_PUBLIC_OPTIONS = "--public, --hub_private_repo false or private=False"


@contextmanager
def wrap_hub_errors() -> Iterator[None]:
    """Convert a failed Hub request into a `DualftError`."""
    try:
        yield
    except DualftError:
        raise
    except Exception as error:  # the client's errors share no base class with those of its HTTP library
        raise DualftError(f"cannot push to the Hub: {' '.join(str(error).split())}") from error


def prepare_repository(
    repo_id: str, *, private: bool | None = None, token: str | bool | None = None, revision: str | None = None
) -> str:
    """Create a model repository and its branch, or check that an existing one has the requested visibility.

    The visibility of an existing repository never changes: making it public would publish its whole history.

    Args:
        repo_id: `namespace/name`, or `name` for the token owner's namespace.
        private: `False` requests a public repository; `None` and `True` request a private one.
        token: The Hub token. The default is the stored login.
        revision: A branch, created if it does not exist, or a pull request such as `refs/pr/1`.

    Returns:
        The repository id, with its namespace.

    Raises:
        OptionError: If the repository exists with the other visibility.
        DualftError: If a Hub request fails.

    Example:
        >>> prepare_repository("bot", revision="v2")
        'me/bot'
    """
    if not isinstance(private, bool | None):
        raise OptionError(f"`private` must be True, False or None, but got `private={private!r}`.")
    is_public = private is False
    api = HfApi(token=token)
    with wrap_hub_errors():
        repo_id = api.create_repo(repo_id, private=not is_public, exist_ok=True).repo_id
        is_private_repository = api.model_info(repo_id).private
        if not is_public and not is_private_repository:
            raise OptionError(
                f"the repository {repo_id} is public, and training text can be read from a private checkpoint. "
                f"Choose another repository, or request a public push with {_PUBLIC_OPTIONS}."
            )
        if is_public and is_private_repository:
            raise OptionError(
                f"the repository {repo_id} is private, and making it public would publish its history. "
                f"Choose a new repository for the public model, or omit {_PUBLIC_OPTIONS}."
            )
        if revision is not None and not revision.startswith("refs/pr/"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
    return repo_id


class PrivatePushModel(PreTrainedModel):
    """A model whose config or weights can list training text, so that it is pushed to private repositories only."""

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **kwargs: Any) -> str:
        """Push the config and weights to a private repository. `kwargs` are passed to transformers."""
        if private is False:
            raise OptionError(
                f"private=False is refused for a {type(self).__name__}: its files can list training text. "
                "Publish a whole checkpoint with `dualft push MODEL REPO_ID --public`."
            )
        repo_id = prepare_repository(repo_id, private=private, token=kwargs.get("token"))
        return super().push_to_hub(repo_id, private=True, **kwargs)

    def save_pretrained(self, save_directory: str | Path, *args: Any, **kwargs: Any) -> None:
        """Save the config and weights. With `push_to_hub=True`, the repository must be private."""
        if kwargs.get("push_to_hub"):
            repo_id = kwargs.get("repo_id", Path(save_directory).name)
            kwargs["repo_id"] = prepare_repository(repo_id, token=kwargs.get("token"))
        super().save_pretrained(save_directory, *args, **kwargs)
