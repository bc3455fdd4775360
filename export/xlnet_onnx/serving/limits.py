"""What a server takes on, and how it says no."""

from dataclasses import dataclass, field, fields
from typing import Any

from xlnet_ref.tasks.inputs import whole


def _limit(default: int, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_body_bytes: int = _limit(2_000_000, "bytes in one request")
    max_texts: int = _limit(256, "inputs in one request")
    max_tokens: int = _limit(131_072, "tokens that one request makes the model read")
    max_new_tokens: int = _limit(1024, "tokens generated for one prompt")
    max_requests: int = _limit(256, "requests running or waiting; further ones get 429")
    max_batch_tokens: int = _limit(1536, "tokens in one shared batch; more on a GPU")

    def __post_init__(self) -> None:
        for limit in fields(self):
            whole(limit.name, getattr(self, limit.name), 1)

    def require(self, name: str, count: int, what: str) -> None:
        if count > (most := getattr(self, name)):
            raise RefusalError(
                413,
                f"The request has {count:,} {what}, and the limit is {most:,}. Send less at "
                f"once, or start the server with a larger --{name.replace('_', '-')}.",
            )


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.kind = _KINDS.get(status, "validation")


_KINDS = {401: "unauthorized", 404: "not_found", 429: "overloaded", 500: "backend"}
