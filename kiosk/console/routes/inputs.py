"""Models that validate a request's query parameters or JSON body."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request

PageSize = Annotated[int, Field(ge=1, le=1000)]


class RequestInput(BaseModel):
    """Rejects unknown fields: ignoring a misspelt `valid_until` would grant access indefinitely."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def parse_query(cls, request: Request) -> Self:
        return cls.model_validate({name: value for name, value in request.query_params.items() if value})

    @classmethod
    async def parse_body(cls, request: Request) -> Self:
        return cls.model_validate_json(await request.body() or b"{}")


class ReasonInput(RequestInput):
    reason: str = ""


class DetailsInput(RequestInput):
    """A person's details as strings, as on the command line. An empty string clears the field."""

    name: str | None = None
    groups: str | None = None
    card: str | None = None
    valid_from: str | None = None
    valid_until: str | None = None
    consent: str | None = None

    @property
    def detail_texts(self) -> dict[str, str | None]:
        return {name: getattr(self, name) for name in DetailsInput.model_fields}


class EnrolmentInput(DetailsInput):
    person: str
    existing: bool = False
    replace: bool = False
    keep_holder: bool = False  # with `replace`: refuse a face that is another person's
    allow_similar: bool = False
    allow_different: bool = False
