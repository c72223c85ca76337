"""Token authentication. Importing this module does not import FastAPI."""

import hmac
import os
from collections.abc import Iterable

from dualft.errors import OptionError

TOKEN_ENVIRONMENT_VARIABLE = "DUALFT_TOKEN"


def resolve_token(flag_value: str | None) -> str | None:
    """Return the value of `--token`, else that of the environment variable, or None if neither is set."""
    source_name = "--token"
    token = flag_value
    if token is None:
        source_name = TOKEN_ENVIRONMENT_VARIABLE
        token = os.environ.get(TOKEN_ENVIRONMENT_VARIABLE)
    if token is None:
        return None
    # An empty token usually comes from an unset shell variable, and must not disable authentication silently.
    if not token:
        raise OptionError(f"{source_name} is empty. Set it to a secret, or remove it to serve without authentication.")
    if not token.isascii() or not token.isprintable() or " " in token:
        raise OptionError(f"{source_name} must contain only printable ASCII characters other than the space.")
    return token


def contains_token(credentials: Iterable[str], token: str) -> bool:
    """Return whether one of `credentials` equals `token`, in a time that does not depend on their common prefix."""
    return any(hmac.compare_digest(credential.encode(), token.encode()) for credential in credentials)
