"""Errors in OpenAI's shape."""

from typing import Any

from edgellm.errors import EdgellmError, InputError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    @classmethod
    def of(cls, error: BaseException) -> "ApiError":
        if isinstance(error, ApiError):
            return error
        if isinstance(error, InputError):
            return cls(400, str(error), error.details.get("param"), error.details.get("code"))
        if isinstance(error, EdgellmError):
            return cls(500, f"{error} The runner is being restarted.", code="runner_failed")
        return cls(500, "The server has a fault. Its log has the details.")

    @property
    def body(self) -> dict[str, Any]:
        usual = "invalid_request_error" if self.status < 500 else "server_error"
        kind = _TYPES.get(self.status, usual)
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }
