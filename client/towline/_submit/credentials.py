"""The submitter's access to S3: from the submit file's keys, else from where AWS's own tools find it."""

import configparser
import os
import re
from collections.abc import Mapping
from typing import cast

from towline._submit.files import missing
from towline._warnings import warn
from towline_core.errors import InputError
from towline_wire.command import S3Access

_KEYS = {"key_id": "aws_access_key_id", "secret": "aws_secret_access_key", "token": "aws_session_token"}
_INDIRECT = ("role_arn", "sso_session", "sso_start_url", "credential_process")


def find_s3_access(given: Mapping[str, str | None], folder: str, environ: Mapping[str, str]) -> S3Access:
    """`given` is a description's `s3`."""
    profile = _profile(environ)
    keys = _from_files(given, folder)
    for source in ({name.lower(): value for name, value in environ.items() if name.startswith("AWS_")}, profile):
        if not keys and source.get(_KEYS["key_id"]):
            keys = {field: source[name].strip() for field, name in _KEYS.items() if source.get(name)}
    _check(keys, profile)
    regions = (given.get("region"), *map(environ.get, ("AWS_REGION", "AWS_DEFAULT_REGION")), profile.get("region"))
    endpoints = (*map(environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")), profile.get("endpoint_url"))
    region, endpoint = (next(filter(None, values), "") for values in (regions, endpoints))
    if not re.fullmatch(r"[\w-]*", region, re.ASCII):
        raise InputError(f"{region!r} is not a region", fix="Write it like eu-west-2.")
    if endpoint and not re.fullmatch(r"https?://[^\s@?#]+", endpoint):
        raise InputError("AWS_ENDPOINT_URL is not a plain URL", fix="Write it like https://s3.example.org:9000.")
    return cast(S3Access, {**keys, "region": region, "endpoint": endpoint})


def _check(keys: dict[str, str], profile: Mapping[str, str]) -> None:
    if keys and not ("secret" in keys and all(re.fullmatch("[!-~]+", value) for value in keys.values())):
        fix = "Give both the key's id and its secret, each as one word and nothing else."
        raise InputError("the AWS key is incomplete or malformed", fix=fix)
    if "token" in keys:
        warn("these AWS credentials are temporary, so S3 will refuse the tasks that run after they have expired")
    elif not keys and any(name in profile for name in _INDIRECT):
        warn(
            "the AWS profile holds no key, so requests to S3 go unsigned. "
            'To sign them, first run: eval "$(aws configure export-credentials --format env)"'
        )


def _from_files(given: Mapping[str, str | None], folder: str) -> dict[str, str]:
    keys = {}
    for field, name in (("key_id", "access_key_id_file"), ("secret", "secret_access_key_file")):
        if written := given.get(name):
            path = os.path.join(folder, os.path.expanduser(written))
            try:
                with open(path, encoding="utf-8-sig", errors="replace") as file:
                    keys[field] = file.read(4096).strip()
            except FileNotFoundError:
                raise missing(path, f"aws_{name}") from None
            except OSError as error:
                raise InputError(f"cannot read the aws_{name} {path}: {error.strerror}") from None
    if len(keys) == 1:
        raise InputError("only one of aws_access_key_id_file and aws_secret_access_key_file is set", fix="Set both.")
    return keys


def _profile(environ: Mapping[str, str]) -> dict[str, str]:
    name = environ.get("AWS_PROFILE") or "default"
    config = _section(environ.get("AWS_CONFIG_FILE") or "~/.aws/config", name, f"profile {name}")
    keys = _section(environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials", name)
    if not (config or keys or name == "default"):
        raise InputError(f"AWS_PROFILE names {name}, which ~/.aws lacks", fix="Correct it, or unset it.")
    return config | keys


def _section(path: str, *names: str) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(os.path.expanduser(path), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        # The parser's own message would quote the line, which may hold a secret.
        raise InputError(
            f"{path} is not a valid AWS settings file", fix="Check it with `aws configure list`."
        ) from None
    return {key: value for name in names if parser.has_section(name) for key, value in parser.items(name)}
