"""Requests to one namespace of a cluster, whose every failure is a `SiteError`."""

import inspect
import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kubernetes import client, config
from urllib3.exceptions import ConnectTimeoutError, HTTPError

from towline_sites.adapter import FullError, LoginError, OutageError, SiteError
from towline_sites.cloud.calls import within
from towline_sites.cloud.checks import Options
from towline_sites.kubernetes.manifests import Manifest

_PAGE = 500
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PROBE = "Check that `kubectl get jobs` works where the site is driven."


class RefusalError(SiteError):
    """The API server understood a request, and did not carry it out."""

    def __init__(self, cause: str, status: int) -> None:
        lacks_right = " cannot " in cause and status == 403
        super().__init__(cause, fix="Ask for the Role in docs/clouds.md." if lacks_right else None)
        self.status = status


@dataclass(frozen=True)
class _Connection:
    client: Any
    namespace: str


class Api:
    def __init__(self, options: Options, timeout: float) -> None:
        self._options = options
        self._timeout = timeout
        self._connection: _Connection | None = None

    def server(self) -> str:
        return str(within(self._timeout, "Kubernetes", self._connected).client.configuration.host)

    def call(self, verb: str, resource: str, **arguments: Any) -> Manifest:
        try:
            return within(self._timeout, "Kubernetes", lambda: self._request(verb, resource, arguments))
        except OutageError:
            self._connection = None  # the user may mend or renew the kubeconfig
            raise

    def list(self, resource: str, **selectors: str) -> list[Manifest]:
        items: list[Manifest] = []
        following = None
        while True:
            page = self.call("list", resource, limit=_PAGE, _continue=following, **selectors)
            if not str(page.get("kind")).endswith("List"):
                raise SiteError(f"Kubernetes sent no list of {resource}s: {str(page)[:300]}", fix=_PROBE)
            items += page["items"] or []
            if not (following := page["metadata"].get("continue")):
                return items

    def delete(self, resource: str, name: str) -> None:
        try:
            # By default a Job's pod would be left running.
            self.call("delete", resource, name=name, propagation_policy="Background")
        except RefusalError as error:
            if error.status != 404:
                raise

    def _connected(self) -> _Connection:
        connection = self._connection = self._connection or _connect(self._options)
        return connection

    def _request(self, verb: str, resource: str, arguments: dict[str, Any]) -> Manifest:
        connection = self._connected()
        group = client.BatchV1Api if resource == "job" else client.CoreV1Api
        # Newer libraries wrap each method in a check that refuses fields unknown to them. The cluster is the judge.
        method = partial(inspect.unwrap(getattr(group, f"{verb}_namespaced_{resource}")), group(connection.client))
        # Plain JSON reads alike in all versions of the library, whose models differ.
        manner = {"_preload_content": False, "_request_timeout": (self._timeout, self._timeout)}
        try:
            return dict(json.loads(method(namespace=connection.namespace, **arguments, **manner).data))
        except client.ApiException as error:
            raise _judged(error) from None
        except (HTTPError, OSError) as error:
            unsent = isinstance(error, ConnectTimeoutError)
            cause = f"no answer from Kubernetes at {connection.client.configuration.host}: {error}"
            raise OutageError(cause, fix=_PROBE, uncertain=not unsent) from None
        except (ValueError, TypeError) as error:
            cause = f"cannot understand the exchange with Kubernetes: {error}"
            raise SiteError(cause, fix=_PROBE, uncertain=True) from None


def _connect(options: Options) -> _Connection:
    settings = client.Configuration()
    try:
        namespace = _load(settings, options)
    except Exception as error:  # a damaged kubeconfig raises whatever its reader stumbles on
        fix = "Set KUBECONFIG where the site is driven, or the site's options kubeconfig and context."
        raise SiteError(f"cannot use the kubeconfig {_kubeconfig(options)}: {error}", fix=fix) from None
    settings.retries = False
    return _Connection(client.ApiClient(settings), options.get("namespace") or namespace)


def _kubeconfig(options: Options) -> str:
    return options.get("kubeconfig") or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")


def _load(settings: Any, options: Options) -> str:
    """Fill in the server and the credentials as kubectl would, and give the namespace that it would use."""
    paths = _kubeconfig(options)
    is_chosen = options.keys() & {"kubeconfig", "context"} or any(map(os.path.exists, paths.split(os.pathsep)))
    if "KUBERNETES_SERVICE_HOST" in os.environ and not is_chosen:
        config.load_incluster_config(settings)
        return _OWN_NAMESPACE.read_text().strip()
    merger = config.kube_config.KubeConfigMerger(paths)
    if merger.config is None:
        raise FileNotFoundError("there is no such file")
    # For kubectl the first file's current context counts, and for the library the last one's.
    contexts = [options.get("context"), *(each.get("current-context") for each in merger.config_files.values())]
    loader = config.kube_config.KubeConfigLoader(
        merger.config, next(filter(None, contexts), None), config_base_path=None, config_persister=merger.save_changes
    )
    loader.load_and_set(settings)
    return str(loader.current_context["context"].get("namespace") or "default")


def _judged(error: Any) -> SiteError:
    try:
        message, from_api_server = json.loads(error.body)["message"], True
    except (ValueError, TypeError, KeyError):
        message, from_api_server = " ".join(f"{error.status or ''} {error.reason}".split()), False
    if error.status == 401:
        return LoginError(f"Kubernetes refused the credentials: {message}", fix=f"Log in again. {_PROBE}")
    if error.status == 403 and "exceeded quota" in message:
        return FullError(f"Kubernetes says: {message}")
    if from_api_server and 400 <= error.status < 500 and error.status != 429:
        return RefusalError(f"Kubernetes says: {message}", error.status)
    return OutageError(f"Kubernetes failed: {message}", fix=_PROBE, uncertain=True)
