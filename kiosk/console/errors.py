"""An HTTP error whose JSON body has fields besides `error`."""

from starlette.exceptions import HTTPException


class ApiError(HTTPException):
    def __init__(self, status_code: int, message: str, **fields: object) -> None:
        super().__init__(status_code, message)
        self.fields = fields
