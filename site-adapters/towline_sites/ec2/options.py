"""What a site file may say to EC2."""

import math
import re
from collections.abc import Callable

from towline_core.site_values import Value
from towline_sites.cloud.checks import Vocabulary
from towline_wire.units import GB, parse_size


def _like(pattern: str, wanted: str, example: str) -> Callable[[Value], str]:
    def check(value: Value) -> str:
        if not (isinstance(value.raw, str) and re.fullmatch(pattern, value.raw)):
            raise value.must_be(wanted, example)
        return value.raw

    return check


def _id(prefix: str) -> Callable[[Value], str]:
    return _like(f"{prefix}-[0-9a-f]+", "an id", f'"{prefix}-0123456789abcdef0"')


def _security_groups(value: Value) -> list[str]:
    example = '["sg-0123456789abcdef0"]'
    return list(value.each(_like("sg-[0-9a-f]+", "ids", example), example))


def _flag(value: Value) -> bool:
    if not isinstance(value.raw, bool):
        raise value.must_be("true or false", "true")
    return value.raw


def _gigabytes(value: Value) -> int:
    text = _like(r"\d{1,6}(\.\d+)? ?[GT](i?B)?", "a size in GB or TB", '"100GB"')(value)
    return math.ceil(parse_size(text) / GB)


VOCABULARY = Vocabulary(
    "EC2",
    site_options={"region": _like("[a-z][a-z0-9-]*[0-9]", "a region", '"eu-west-1"'), "profile": Value.filled_text},
    shape_options={
        "instance_type": _like("[a-z0-9.*-]+", "a type, or a pattern of types", '"c7g.*"'),
        "spot": _flag,
        "image": _id("ami"),
        "disk": _gigabytes,
        "subnet": _id("subnet"),
        "security_groups": _security_groups,
        "launch_template": Value.filled_text,
        "root_setup": Value.text,
    },
    meaningless={
        "queue": "Remove it. The options region and subnet say where instances run.",
        "account": "Remove it. The option profile chooses the AWS account.",
        "qos": "Remove it. For spot instances, set options = { spot = true }.",
        "constraint": 'Remove it. Choose hardware with options = { instance_type = "c7g.*" }.',
        "directives": "Remove them. The option launch_template sets further parameters.",
    },
)
