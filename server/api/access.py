"""Who may run a model, and how often."""

import hashlib
import hmac
import math
import time
from collections.abc import Sequence

from dragoman.errors import MissingKeyError, RateLimitError, WrongKeyError


class Access:
    def __init__(self, keys: Sequence[str], requests_a_minute: float | None) -> None:
        self.needs_key = bool(keys)
        self._digests = [_digest(key) for key in keys]
        self._rate = requests_a_minute
        self._booked_until: dict[bytes, float] = {}

    def check(self, key: str | None) -> None:
        """With no keys set, any or none will do, and all callers share one rate limit."""
        digest = b""
        if self.needs_key:
            if not key:
                raise MissingKeyError("This server needs an API key. Send it as `Authorization: Bearer KEY`.")
            digest = _digest(key)
            if not sum(hmac.compare_digest(digest, known) for known in self._digests):
                raise WrongKeyError("The API key is wrong.")
        if self._rate:  # Each request books its share of a minute, up to a minute ahead.
            now = time.monotonic()
            booked_until = max(self._booked_until.get(digest, now), now) + 60 / self._rate
            if (wait := booked_until - now - 60) > 1e-6:
                raise RateLimitError(f"A key may send {self._rate:g} requests a minute. Slow down.", math.ceil(wait))
            self._booked_until[digest] = booked_until


def _digest(key: str) -> bytes:
    """Of one length, so that a comparison takes the same time for any key."""
    return hashlib.sha256(key.encode(errors="replace")).digest()
