"""How a call to the API server fails."""

from http import HTTPStatus

from isolcpuset.errors import Error


class KubeError(Error):
    """A call that did not end in a usable answer."""

    @property
    def transient(self) -> bool:
        """Whether the same call may succeed later, with nobody's help."""
        return False

    @property
    def in_doubt(self) -> bool:
        """Whether a write may have been applied all the same."""
        return True


class UnreachableError(KubeError):
    """No answer, or half of one. A write may still have been applied."""

    @property
    def transient(self) -> bool:
        return True


class ApiError(KubeError):
    """The server answered with a failure."""

    def __init__(
        self, status: int, message: str, *, hint: str = "", retry_after: float = 0
    ) -> None:
        super().__init__(message, hint=hint)
        self.status = status
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or self.in_doubt

    @property
    def in_doubt(self) -> bool:
        # The server passes etcd's refusal of an object past its limit on as an internal error.
        too_large = "request is too large" in self.message or "larger than max" in self.message
        return self.status >= HTTPStatus.INTERNAL_SERVER_ERROR and not too_large


class Forbidden(ApiError):
    """403."""


class NotFound(ApiError):
    """404."""


class Conflict(ApiError):
    """409: the object exists already, or is no longer the one that was named."""


BY_STATUS: dict[int, type[ApiError]] = {403: Forbidden, 404: NotFound, 409: Conflict}
