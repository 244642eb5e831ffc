"""Why a call is refused. `code` names the gRPC status that the caller gets."""

from isolcpuset.errors import Error


class Refusal(Error):
    code = "FAILED_PRECONDITION"


class Invalid(Refusal):
    code = "INVALID_ARGUMENT"


class Denied(Refusal):
    code = "PERMISSION_DENIED"


class NoGrant(Refusal):
    code = "NOT_FOUND"


class Exhausted(Refusal):
    code = "RESOURCE_EXHAUSTED"


class Conflict(Refusal):
    code = "ALREADY_EXISTS"
