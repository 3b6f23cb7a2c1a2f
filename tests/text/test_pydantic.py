"""What noise writes under Pydantic's schema of a type, Pydantic reads as that type."""

import datetime
import enum
import ipaddress
import json
import pathlib
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from tests.support.schemas import accepts, written


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"]
    born: datetime.date | None = None


class Sum(BaseModel):
    left: "Expression"
    op: Literal["+"]
    right: "Expression"


class Product(BaseModel):
    left: "Expression"
    op: Literal["*"]
    right: "Expression"


Expression = int | Annotated[Sum | Product, Field(discriminator="op")]
Sum.model_rebuild()
Product.model_rebuild()


class Order(BaseModel, extra="forbid"):
    id: uuid.UUID = Field(description="Its key", examples=[1])
    colour: Colour = Field(Colour.RED, description="A $ref with keywords beside it")
    when: datetime.datetime
    parts: list["Order"] = []


def constrained(kind, **limits):
    return Annotated[kind, Field(**limits)]


TYPES = {
    "datetime": datetime.datetime,
    "aware": pydantic.AwareDatetime,
    "date": datetime.date,
    "time": datetime.time,
    "timedelta": datetime.timedelta,
    "uuid": uuid.UUID,
    "uuid4": pydantic.UUID4,
    "email": pydantic.EmailStr,
    "name-email": pydantic.NameEmail,
    "url": pydantic.AnyUrl,
    "http": pydantic.HttpUrl,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "network": pydantic.IPvAnyNetwork,
    "interface": pydantic.IPvAnyInterface,
    "path": pathlib.Path,
    "bytes": bytes,
    "base64": pydantic.Base64Bytes,
    "secret": pydantic.SecretStr,
    "pattern": constrained(str, pattern=r"^[A-Z]{2}-\d+\W\S[^\d\s]?$", max_length=8),
    "unanchored": constrained(str, pattern=r"(?i)é\p{Lu}.", min_length=5),
    "fives": constrained(int, multiple_of=5, gt=-12),
    "cents": constrained(float, multiple_of=0.01, ge=0),
    "quarters": constrained(float, multiple_of=0.25, lt=10),
    "large": constrained(int, ge=10**15),
    "positive": pydantic.PositiveFloat,
    "either": constrained(int | float, gt=1, le=2),
    "set": set[int],
    "tags": constrained(frozenset[str], min_length=3),
    "colours": constrained(set[Colour], min_length=2),
    "tuple": tuple[int, str, bool],
    "keyed": dict[Colour, int],
    "by-uuid": constrained(dict[uuid.UUID, bool], min_length=1),
    "by-pattern": dict[constrained(str, pattern="^a+$"), int],
    "pets": list[Annotated[Cat | Dog, Field(discriminator="kind")]],
    "expression": Expression,
    "order": Order,
    "json": pydantic.JsonValue,
}


@pytest.mark.parametrize("seeds", [20, pytest.param(60, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", TYPES)
def test_every_seed_validates(name, seeds):
    adapter = TypeAdapter(TYPES[name])
    schema = adapter.json_schema()
    texts = written(schema, seeds)
    for text in texts:
        adapter.validate_json(text)
        if name not in ("cents", "unanchored"):  # jsonschema refuses 0.07, and lacks \p
            jsonschema.validate(json.loads(text), schema, jsonschema.Draft202012Validator)
    assert len(set(texts)) > seeds // 6


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("datetime", "2024-02-29T23:59:59.123456+05:30"),
        ("timedelta", "P3DT4H30M"),
        ("email", "ada.lovelace+notes@mail.example.co.uk"),
        ("http", "https://en.wikipedia.org:8080/wiki/A_(b)?q=a%20b&c=d#top"),
        ("ipv6", "2001:db8::ff00:42:8329"),
        ("network", "192.168.1.0/24"),
    ],
)
def test_an_everyday_value_can_be_written(name, text):
    assert accepts(TypeAdapter(TYPES[name]).json_schema())(json.dumps(text))


def test_a_decimal_validates_where_its_schema_has_a_pattern():
    schema = {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}
    assert len({TypeAdapter(Decimal).validate_json(text) for text in written(schema, 60)}) > 10


@pytest.mark.parametrize("year", [0, 4, 1900, 2000, 2023, 2024])
def test_the_dates_are_the_calendars(year):
    accepted = accepts({"format": "date"})
    for month in range(14):
        for day in (0, 1, 19, 28, 29, 30, 31, 32):
            text = f"{year:04}-{month:02}-{day:02}"
            try:
                exists = bool(datetime.date.fromisoformat(text))
            except ValueError:
                exists = False
            assert accepted(f'"{text}"') == exists
