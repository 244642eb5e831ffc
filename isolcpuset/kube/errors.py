"""How a call to the API server fails."""

from http import HTTPStatus

from isolcpuset.errors import Error


class KubeError(Error):
    """A call that did not end in a usable answer."""

    @property
    def transient(self) -> bool:
        """Whether the same call may succeed later, with nobody's help."""
        return False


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
        return (
            self.status == HTTPStatus.TOO_MANY_REQUESTS
            or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        )
