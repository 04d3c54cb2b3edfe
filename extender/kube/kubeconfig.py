"""A kubeconfig as kubectl reads it. The `kubernetes` client gives the address, TLS and fixed credentials."""

import base64
import ipaddress
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import msgspec
import urllib3

from extender.documents import parse_documents, read_file
from extender.errors import InputError, suggestion
from extender.kube.credentials import CredentialSource, ExecConfig, ExecPlugin, TokenFile, without_nulls

log = logging.getLogger(__name__)

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


class RestConfig(NamedTuple):
    configuration: Any
    """The `kubernetes` client's."""
    credentials: CredentialSource | None = None
    impersonation: Sequence[tuple[str, str]] = ()
    """Headers, of which a name can repeat."""
    namespace: str = ""


class _User(msgspec.Struct, rename="kebab"):
    """The fields that the client ignores, or takes differently."""

    name: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    exec: ExecConfig | None = None


def read_kubeconfig(path: Path, context: str | None = None) -> RestConfig:
    documents = parse_documents(read_file(path), str(path))
    if not documents or not isinstance(documents[0], dict) or "clusters" not in documents[0]:
        raise InputError(f"{path}: not a kubeconfig: it has no `clusters`")
    try:
        return _rest_config(documents[0], context, path.absolute().parent)
    except Exception as error:  # The loader lets out whatever an odd file makes it trip over.
        raise InputError(f"{path}: not a usable kubeconfig: {error}") from None


def _rest_config(document: Mapping[str, Any], context_name: str | None, folder: Path) -> RestConfig:
    from kubernetes import client, config

    if not (context_name := context_name or document.get("current-context")):
        raise InputError("it has no current-context; choose one with --context")
    context = _entry(document, "context", context_name)
    cluster = _entry(document, "cluster", context.get("cluster", ""))
    fields = _entry(document, "user", context["user"]) if "user" in context else {}
    user = msgspec.convert(without_nulls(fields), _User)
    _check_cluster(cluster)
    fixed = {key: value for key, value in fields.items() if key not in ("exec", "auth-provider", "tokenFile")}
    if "auth-provider" in fields:
        fixed["token"] = _id_token(fields["auth-provider"])
    chosen = {
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": fixed}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    configuration = client.Configuration()
    config.kube_config.KubeConfigLoader(chosen, "it", config_base_path=str(folder)).load_and_set(configuration)
    if bool(configuration.cert_file) != bool(configuration.key_file):
        raise InputError("the user has only one of client-certificate and client-key")
    choose_proxy(configuration, cluster.get("proxy-url"))
    impersonation = _impersonation(user)
    credentials: CredentialSource | None = None
    if user.token_file:
        credentials = TokenFile(folder / user.token_file, user.token)
    elif user.exec and not (configuration.api_key or configuration.cert_file):
        credentials = ExecPlugin(user.exec, folder, _exec_cluster(cluster, configuration))
        credentials.read()
    if configuration.host.startswith("http://") and (credentials or configuration.api_key):
        log.warning("the server is http://, so the credentials are sent in clear text; kubectl would send none")
    return RestConfig(configuration, credentials, impersonation, str(context.get("namespace", "")))


def _entry(document: Mapping[str, Any], kind: str, name: str) -> dict[str, Any]:
    """An empty field is as good as none."""
    entries = document.get(f"{kind}s") or ()
    found = [each.get(kind) or {} for each in entries if each.get("name") == name]
    if len(found) > 1:
        raise InputError(f"it has {len(found)} {kind}s named {name!r}")
    if not found:
        names = [str(each.get("name")) for each in entries]
        hint = suggestion(str(name), names) or f"; it has {', '.join(names) or 'none'}"
        raise InputError(f"it has no {kind} named {name!r}{hint}")
    return {key: value for key, value in found[0].items() if value not in (None, "")}


def _check_cluster(cluster: Mapping[str, Any]) -> None:
    if not str(cluster.get("server")).startswith(("https://", "http://")):
        raise InputError("the cluster needs a `server` that starts with https:// or http://")
    if not isinstance(insecure := cluster.get("insecure-skip-tls-verify", False), bool):
        raise InputError("insecure-skip-tls-verify must be true or false, without quotes")
    if insecure and cluster.keys() & {"certificate-authority", "certificate-authority-data"}:
        raise InputError("the cluster has both a certificate authority and insecure-skip-tls-verify")


def _id_token(provider: Mapping[str, Any]) -> str:
    """The client would refresh it without checking the issuer's certificate, and lose the new refresh token."""
    if provider.get("name") != "oidc" or not (token := (provider.get("config") or {}).get("id-token")):
        raise InputError(f"the auth-provider {provider.get('name')} is not supported; use an exec plugin")
    log.warning("the oidc auth-provider's id-token is used as it is, and never refreshed; an exec plugin's would be")
    return str(token)


def _impersonation(user: _User) -> list[tuple[str, str]]:
    headers = [("User", user.name)] if user.name else []
    headers += [("Uid", user.as_uid)] if user.as_uid else []
    headers += [("Group", group) for group in user.as_groups]
    headers += [(f"Extra-{quote(key, safe='')}", each) for key, some in user.as_user_extra.items() for each in some]
    if headers and not user.name:
        raise InputError("as-uid, as-groups and as-user-extra need `as`")
    if not all(value.isprintable() for _, value in headers):
        raise InputError("a name to impersonate has a control character")
    # http.client sends Latin-1, and the API server reads UTF-8.
    return [(f"Impersonate-{name}", value.encode().decode("latin-1")) for name, value in headers]


def _exec_cluster(cluster: Mapping[str, Any], configuration: Any) -> dict[str, Any]:
    """What `provideClusterInfo` asks for."""
    info = {key: value for key, value in cluster.items() if key not in ("certificate-authority", "extensions")}
    if configuration.ssl_ca_cert:
        info["certificate-authority-data"] = base64.b64encode(Path(configuration.ssl_ca_cert).read_bytes()).decode()
    for each in cluster.get("extensions", ()):
        if each.get("name") == _EXEC_EXTENSION:
            info["config"] = each.get("extension")
    return info


def choose_proxy(configuration: Any, proxy_url: str | None = None) -> None:
    """`proxy-url` always holds. The environment's proxy is not for loopback, or for the hosts in $NO_PROXY."""
    from kubernetes.client.rest import should_bypass_proxies

    host = configuration.host
    exempt = _is_loopback(urlsplit(host).hostname or "") or should_bypass_proxies(host, configuration.no_proxy or "")
    url = proxy_url or (None if exempt else configuration.proxy)
    configuration.proxy = configuration.no_proxy = None
    if not url:
        return
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        origin = "proxy-url" if proxy_url else "the environment's proxy"
        raise InputError(f"{origin} must be http://HOST or https://HOST; SOCKS is not supported")
    configuration.proxy = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}", "latin-1")
        configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=login)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
