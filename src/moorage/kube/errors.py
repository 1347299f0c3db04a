"""What can go wrong between a client and the API server."""

from moorage.model.errors import MoorageError, shortened


class KubeError(MoorageError):
    """Any failure to work with the cluster."""


class RequestFailed(KubeError):
    """One request did not succeed. Unlike NotLeader, that is no reason to stop."""


class BadConfig(RequestFailed):
    """The kubeconfig or the credentials cannot be used. Nothing was sent."""


class Unreachable(RequestFailed):
    """No answer came. A write may have been applied all the same, or may yet be."""


class NotLeader(KubeError):
    """This process cannot prove that it holds the lease, so it must not write."""


class ApiError(RequestFailed):
    """The server answered with a failure. After a status of 500 or more, a write may have been applied."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message

    @property
    def may_pass(self) -> bool:
        """The server is busy or in trouble, so the same request may yet succeed."""
        return self.status == 429 or self.status >= 500

    def __str__(self) -> str:
        text = f"the API server answered {self.status} {self.reason}".rstrip() + f": {shortened(self.message)}"
        if self.status == 401:
            return f"{text.rstrip('.')}. Log in to the cluster again, or renew the credentials in the kubeconfig."
        return text


class NotFound(ApiError):
    """404: there is no such object, or no such resource."""


class Conflict(ApiError):
    """409: the object exists already, or is no longer as the request expects."""


class Expired(ApiError):
    """410: the server no longer has the history that a watch or a paged list needs."""


def api_error(status: int, reason: str, message: str) -> ApiError:
    return {404: NotFound, 409: Conflict, 410: Expired}.get(status, ApiError)(status, reason, message)
