"""Each `format` as a pattern, for the values that the standard, Pydantic and Zod all accept."""

_HEX = "[0-9a-fA-F]"
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
_DATE = (
    r"(?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)"
    rf"|(0[13578]|1[02])-31)|{_LEAP_YEAR}-02-29)"
)
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{_CLOCK})"
# RFC 3339 lets no unit between two others be left out. Each # stands for a number.
_DURATION_TIME = "T(#H(#M(#S)?)?|#M(#S)?|#S)"
_DURATION = f"P(#W|(#Y(#M(#D)?)?|#M(#D)?|#D)({_DURATION_TIME})?|{_DURATION_TIME})"

_LABEL = "[a-z0-9](-?[a-z0-9]){0,27}"  # two hyphens could begin bad Punycode
_DOMAIN = rf"({_LABEL}\.){{1,4}}[a-z]{{2,18}}"
_ATOM = "[A-Za-z0-9_+-]+"
_EMAIL = (
    rf"(?=[^@]{{1,64}}@){_ATOM}(\.{_ATOM})*@"
    rf"({_LABEL}\.){{1,3}}(?!(arpa|invalid|local|localhost|onion|test)(>|$))[a-z]{{2,18}}"
)
_PORT = r"([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3})"
_URL_CHARACTER = rf"([\w.~!$&'()*+,;=:@-]|%{_HEX}{{2}})"
_QUERY = rf"(\?({_URL_CHARACTER}|[/?])*)?(#({_URL_CHARACTER}|[/?])*)?"
_LOCATION = rf"//{_DOMAIN}(:{_PORT})?(/{_URL_CHARACTER}*)*{_QUERY}"
_WEB_URL = f"https?:{_LOCATION}"
_URI = (
    rf"(?!(https?|ftp|wss?|file):(?!//))[a-z][a-z0-9+.-]*:"
    rf"({_LOCATION}|{_URL_CHARACTER}({_URL_CHARACTER}|/)*{_QUERY})"
)
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_IPV4_NETWORK = (
    rf"{_OCTET}(\.0\.0\.0/8|\.{_OCTET}(\.0\.0/16|\.{_OCTET}(\.0/24|\.{_OCTET}/32)))|0\.0\.0\.0/0"
)


def _groups(least: int, most: int) -> str:
    """The pattern for `least` to `most` groups of an IPv6 address."""
    if most == 0:
        return ""
    group = f"{_HEX}{{1,4}}"
    several = f"({group}(:{group}){{{max(least - 1, 0)},{most - 1}}})"
    return several if least else f"{several}?"


_IPV6 = "|".join([_groups(8, 8), *(f"{_groups(n, n)}::{_groups(0, 7 - n)}" for n in range(8))])
_IPV4_INTERFACE = rf"{_IPV4}/(3[0-2]|[12]?\d)"
_IPV6_INTERFACE = rf"({_IPV6})/(12[0-8]|1[01]\d|[1-9]?\d)"
_IPV6_NETWORK = "|".join(f"{_groups(0, count)}::/{16 * count}" for count in range(8))


def _uuid(version: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}"


def _base64(letter: str) -> str:
    return f"({letter}{{4}})*({letter}[AQgw]==|{letter}{{2}}[AEIMQUYcgkosw048]=)?"


_PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": _DURATION.replace("#", r"\d{1,5}"),
    "uuid": _uuid("[1-8]"),
    **{f"uuid{version}": _uuid(version) for version in "1345678"},
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "name-email": f"[A-Za-z]+( [A-Za-z]+)* <{_EMAIL}>",
    "hostname": rf"({_LABEL}\.){{0,4}}[a-z](-?[a-z0-9]){{0,12}}",
    **dict.fromkeys(("uri", "url", "iri"), _WEB_URL),
    "uri-reference": rf"{_WEB_URL}|(/{_URL_CHARACTER}+)+/?{_QUERY}",
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "ipv4interface": _IPV4_INTERFACE,
    "ipv6interface": _IPV6_INTERFACE,
    "ipvanyinterface": f"{_IPV4_INTERFACE}|{_IPV6_INTERFACE}",
    "ipv4network": _IPV4_NETWORK,
    "ipv6network": _IPV6_NETWORK,
    "ipvanynetwork": f"{_IPV4_NETWORK}|{_IPV6_NETWORK}",
    **dict.fromkeys(("base64", "byte"), _base64("[A-Za-z0-9+/]")),
    "base64url": _base64("[A-Za-z0-9_-]"),
    "fraction": r"-?\d{1,15}(/[1-9]\d{0,14})?",
    "json-pointer": "(/([^~/]|~[01])*)*",
}
FORMATS = {name: f"^({pattern})$" for name, pattern in _PATTERNS.items()}
# URLs of any scheme, for when a `pattern` beside the format rules out every web address.
WIDER_FORMATS = FORMATS | dict.fromkeys(("uri", "url", "iri"), f"^({_URI})$")

# Hints, which any string or number meets.
FREE_FORMATS = {"binary", "password", "path", "float", "double", "int32", "int64"}
# Zod's names for the pattern that it writes beside them.
PATTERN_FORMATS = {
    *("regex", "starts_with", "ends_with", "includes", "lowercase", "uppercase", "emoji", "hex"),
    *("nanoid", "cuid", "cuid2", "ulid", "xid", "ksuid", "cidrv4", "cidrv6", "e164", "mac"),
    *(
        f"{name}_{code}"
        for name in ("md5", "sha1", "sha256", "sha512")
        for code in ("hex", "base64")
    ),
}
