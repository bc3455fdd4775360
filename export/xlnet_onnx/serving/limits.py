"""The server's limits, and the error for a request that is refused."""

from dataclasses import dataclass

from xlnet_ref.options import Options, int_option


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    title = "limits"

    max_body_bytes: int = int_option(2_000_000, "bytes in one request")
    max_texts: int = int_option(256, "inputs in one request")
    max_tokens: int = int_option(131_072, "tokens that one request makes the model read")
    max_new_tokens: int = int_option(1024, "tokens generated for one prompt")
    max_requests: int = int_option(256, "requests running or waiting; further ones get 429")
    max_memory_mb: int = int_option(
        None, "megabytes for attention in one pass (1024, or 8192 on a GPU)"
    )
    max_batch_tokens: int = int_option(None, "tokens in one shared batch (1536, or 8192 on a GPU)")

    def require(self, name: str, count: int, what: str) -> None:
        if count > (most := getattr(self, name)):
            raise RefusalError(
                413,
                f"The request has {count:,} {what}, and the limit is {most:,}. Send less at "
                f"once, or start the server with a larger --{name.replace('_', '-')}.",
            )

    def require_memory(self, size: int) -> None:
        if size > self.max_memory_mb * 10**6:
            raise RefusalError(
                413,
                f"The request needs about {size // 10**6:,} MB at once, and the limit is "
                f"{self.max_memory_mb:,}. Use a smaller window, or start the server with a larger "
                "--max-memory-mb.",
            )


class RefusalError(Exception):
    def __init__(self, status: int, message: str, kind: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind or _KINDS.get(status, "validation")


_KINDS = {
    401: "unauthorized",
    404: "not_found",
    429: "overloaded",
    500: "backend",
    503: "unhealthy",
}
