"""Requests to one region of EC2, whose every failure is a `SiteError`."""

import re
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from towline_sites.adapter import FullError, LoginError, OutageError, SiteError
from towline_sites.cloud.calls import within
from towline_sites.cloud.checks import Options

Record = dict[str, Any]

_NO_ROOM = re.compile(
    r"Insufficient\w+|UnfulfillableCapacity|SpotMaxPriceTooLow|ReservationCapacityExceeded"
    r"|(Vcpu|Instance|Volume)LimitExceeded|MaxSpotInstanceCountExceeded"
)
_BAD_CREDENTIALS = re.compile("AuthFailure|ExpiredToken(Exception)?|RequestExpired|InvalidClientTokenId")
_PROBE = "Check that `aws ec2 describe-instances` works where the site is driven."


class RefusalError(SiteError):
    """EC2 understood a request, and did not carry it out."""

    def __init__(self, cause: str, code: str) -> None:
        lacks_right = code == "UnauthorizedOperation"
        super().__init__(cause, fix="Ask for the IAM policy in docs/clouds.md." if lacks_right else None)
        self.code = code


class Api:
    def __init__(self, options: Options, timeout: float) -> None:
        self._options = options
        self._timeout = timeout
        self._client: Any = None

    def endpoint(self) -> str:
        return str(within(self._timeout, "EC2", self._connected).meta.endpoint_url)

    def call(self, operation: str, **parameters: Any) -> Record:
        try:
            return within(self._timeout, "EC2", lambda: self._request(operation, parameters))
        except OutageError:
            self._client = None  # the user may renew the credentials
            raise

    def describe(self, what: str, key: str, filters: dict[str, list[str]], **parameters: Any) -> list[Record]:
        """What all the pages hold under `key`."""
        parameters["Filters"] = [{"Name": name, "Values": values} for name, values in filters.items()]
        records: list[Record] = []
        while True:
            page = self.call(f"describe_{what}", **parameters)
            if key not in page:
                raise SiteError(f"EC2 sent no list of {what.replace('_', ' ')}", fix=_PROBE)
            records += page[key]
            if not page.get("NextToken"):
                return records
            parameters["NextToken"] = page["NextToken"]

    def _connected(self) -> Any:
        client = self._client = self._client or _connect(self._options, self._timeout)
        return client

    def _request(self, operation: str, parameters: Record) -> Record:
        try:
            return dict(getattr(self._connected(), operation)(**parameters))
        except exceptions.ClientError as error:
            raise _judged(error.response) from None
        except (exceptions.HTTPClientError, exceptions.SSLError, ResponseParserError) as error:
            raise OutageError(f"no proper answer from EC2: {str(error)[:300]}", fix=_PROBE, uncertain=True) from None
        except exceptions.ConnectionError as error:
            raise OutageError(f"cannot reach EC2: {error}", fix=_PROBE) from None
        except exceptions.ParamValidationError as error:
            raise RefusalError(str(error), "InvalidParameter") from None
        except (exceptions.BotoCoreError, RuntimeError, OSError) as error:  # the ways in which credentials fail
            raise _no_login(error) from None


def _connect(options: Options, timeout: float) -> Any:
    # After a retry, a refusal would not prove that no instance was started. The broker tries again by itself.
    config = Config(connect_timeout=timeout / 4, read_timeout=timeout, retries={"total_max_attempts": 1})
    try:
        session = boto3.Session(region_name=options.get("region"), profile_name=options.get("profile"))
        return session.client("ec2", config=config)
    except exceptions.NoRegionError:
        raise SiteError("no AWS region is set", fix='Add region = "eu-west-1" to the site\'s [options].') from None
    except (exceptions.BotoCoreError, ValueError, OSError) as error:
        raise _no_login(error) from None


def _no_login(reason: object) -> LoginError:
    return LoginError(f"cannot log in to AWS: {reason}", fix=f"Run `aws configure` or `aws sso login`. {_PROBE}")


def _judged(response: Record) -> SiteError:
    code, status = response["Error"].get("Code") or "", response["ResponseMetadata"]["HTTPStatusCode"]
    words = f"{code}: {response['Error'].get('Message')}"
    if _NO_ROOM.fullmatch(code):
        return FullError(f"EC2 says: {words}")
    if _BAD_CREDENTIALS.fullmatch(code):
        return _no_login(words)
    if status >= 500:
        return OutageError(f"EC2 failed: {words}", fix=_PROBE, uncertain=code != "RequestLimitExceeded")
    return RefusalError(f"EC2 says: {words}", code)
