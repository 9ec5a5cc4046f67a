"""One hook for each client. Each changes only what a script has left at its default.

A hook looks up all that it needs before it changes anything, so that it leaves a version that lacks it as it was.
"""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit
from weakref import WeakSet, ref

from . import facts
from .roots import checks_with_own_roots, context_for, urllib3_has_own_roots

if TYPE_CHECKING:
    from collections.abc import Callable

    Function = Callable[..., Any]

# It has the proxy keep the client waiting, whatever fields a script has set.
LIBRARY = "Politeproxy-Library"
# On a CONNECT, it has the proxy tunnel the client and not intercept it.
OWN_ROOTS = "Politeproxy-Own-Roots"
# Google's and Azure's metadata services ask for these, since no link or redirect can add them.
METADATA_FIELDS = ("Metadata-Flavor", "Metadata")
OWN_PROXY_FLAGS = ("proxy-server", "no-proxy-server", "proxy-pac-url", "proxy-auto-detect")


def wraps(owner: Any, name: str) -> Callable[[Function], None]:
    """Puts a function in the place of another, which it is given as its first argument."""
    original = getattr(owner, name)

    def replace(wrapper: Function) -> None:
        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, replacement)

    return replace


def named(function: Function, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments that a call gives, by their names."""
    return dict(inspect.signature(function).bind(*args, **kwargs).arguments)


def is_secure(url: object) -> bool:
    return urlsplit(str(url)).scheme in ("https", "wss")


def fit_certifi(certifi: Any) -> None:
    def where(original: Function) -> Any:
        proxy = facts.current()
        return proxy.bundle if proxy else original()

    for replace in (wraps(certifi, "where"), wraps(certifi.core, "where")):
        replace(where)


def fit_pycurl(pycurl: Any) -> None:
    """libcurl takes the proxy from the variables, but only the curl command takes its roots from them."""
    option = pycurl.CAINFO

    def trust(curl: Any) -> None:
        if proxy := facts.current():
            curl.setopt(option, proxy.bundle)

    class Curl(pycurl.Curl):  # type: ignore[misc]
        def __init__(self) -> None:
            trust(self)

        def reset(self) -> None:
            super().reset()
            trust(self)

    pycurl.Curl = Curl


def fit_http_client(client: Any) -> None:
    """requests, urllib and urllib3 are built on it."""
    put_request, set_tunnel = wraps(client.HTTPConnection, "putrequest"), wraps(client.HTTPConnection, "set_tunnel")

    def is_to_proxy(connection: Any) -> bool:
        proxy = facts.current()
        return proxy is not None and proxy.proxy == f"{connection.host}:{connection.port}"

    @put_request
    def _(original: Function, self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        original(self, method, url, *args, **kwargs)
        if str(url).startswith("http://") and is_to_proxy(self):
            self.putheader(LIBRARY, "http.client")

    @set_tunnel
    def _(original: Function, self: Any, host: str, port: int | None = None, headers: Any = None) -> None:
        if (proxy := facts.current()) and OWN_ROOTS in (headers or {}):
            self._tunnel = functools.partial(open_tunnel, self, proxy.max_wait)
        elif is_to_proxy(self):
            headers = {**(headers or {}), LIBRARY: "http.client"}
        original(self, host, port, headers)


def open_tunnel(connection: Any, max_wait: float) -> None:
    """http.client takes `100 Continue` here for a refusal, so its timeout must allow for the hold."""
    timeout = connection.sock.gettimeout()
    connection.sock.settimeout(timeout and timeout + max_wait)
    type(connection)._tunnel(connection)
    connection.sock.settimeout(timeout)


def fit_requests(adapters: Any) -> None:
    """Only a cloud's SDK may pass the proxy by. A link to a metadata address is still refused."""

    @wraps(adapters.HTTPAdapter, "send")
    def _(original: Function, self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        proxy = facts.current()
        is_from_an_sdk = any(name in request.headers for name in METADATA_FIELDS)
        if proxy and is_from_an_sdk and kwargs.get("proxies") and not facts.for_url(request.url):
            kwargs["proxies"] = {scheme: url for scheme, url in kwargs["proxies"].items() if url != proxy.url}
        return original(self, request, *args, **kwargs)


def fit_botocore(utils: Any) -> None:
    """It follows no links, and gets an instance's credentials from a link-local address."""

    @wraps(utils, "should_bypass_proxies")
    def _(original: Function, url: str) -> Any:
        return original(url) or bool(facts.current() and not facts.for_url(url))


def fit_urllib3(urllib3: Any) -> None:
    """A PoolManager hands its requests to a ProxyManager that has the same options. requests does not come this way."""
    urlopen, clear = wraps(urllib3.PoolManager, "urlopen"), wraps(urllib3.PoolManager, "clear")
    proxy_manager, make_headers = urllib3.ProxyManager, urllib3.make_headers
    parse_url = urllib3.util.parse_url

    def twin_of(manager: Any, proxy: facts.Facts) -> Any:
        twins = vars(manager).setdefault("_politeproxy", {})
        if proxy.url not in twins:
            login = unquote(urlsplit(proxy.url).netloc.rpartition("@")[0])
            fields = make_headers(proxy_basic_auth=login) if login else {}
            if urllib3_has_own_roots(proxy, manager.connection_pool_kw):
                fields[OWN_ROOTS] = "true"
            twin = proxy_manager(f"http://{proxy.proxy}", proxy_headers=fields, **manager.connection_pool_kw)
            # A redirect goes back to the script's manager, so that each hop is routed by its own URL.
            owner: Any = ref(manager)
            twin.urlopen = lambda *args, **kwargs: owner().urlopen(*args, **kwargs)
            twins[proxy.url] = twin
        return twins[proxy.url]

    @urlopen
    def _(original: Function, self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        is_guarded = hasattr(self, "_politeproxy_guards")
        proxy = facts.for_url(url, may_reach_link_local=not is_guarded) if type(self) is urllib3.PoolManager else None
        if proxy is None:
            return original(self, method, url, *args, **kwargs)
        kwargs.setdefault("headers", self.headers)
        if not is_secure(url):
            # `Host` is made from this URL, and directly it has neither a login nor the usual port.
            parts = parse_url(url)
            url = parts._replace(auth=None, port=None if parts.port == 80 else parts.port).url
        # A ProxyManager's own urlopen would add `Accept` and `Host`.
        return original(twin_of(self, proxy), method, url, *args, **kwargs)

    @clear
    def _(original: Function, self: Any) -> None:
        original(self)
        for twin in vars(self).pop("_politeproxy", {}).values():
            twin.clear()


def fit_trafilatura(downloads: Any) -> None:
    """It takes `http_proxy` for a SOCKS proxy. As with any proxy, it cannot then check a site's address itself."""
    create_pool, proxy = wraps(downloads, "create_pool"), facts.current()
    if proxy and downloads.PROXY_URL == proxy.url:
        downloads.PROXY_URL = None

    @create_pool
    def _(original: Function, *args: Any, **kwargs: Any) -> Any:
        if facts.current() and "ssrf_protection" in inspect.signature(original).parameters:
            is_guarded = named(original, *args, **kwargs).get("ssrf_protection", True)
            pool = original(False, **{name: value for name, value in kwargs.items() if name != "ssrf_protection"})
            if is_guarded:
                # It would have refused a link-local address, so the proxy must do that in its place.
                pool._politeproxy_guards = True
            return pool
        return original(*args, **kwargs)


def fit_httpx(httpx: Any) -> None:
    """A transport that a script has made reads no variables, so it hands its requests to a twin that has the proxy."""
    plain, waiting = httpx.HTTPTransport, httpx.AsyncHTTPTransport
    sends = (wraps(plain, "handle_request"), wraps(waiting, "handle_async_request"))
    closes = (wraps(plain, "close"), wraps(plain, "__exit__"))
    acloses = (wraps(waiting, "aclose"), wraps(waiting, "__aexit__"))
    creates = (wraps(httpx.Client, "__init__"), wraps(httpx.AsyncClient, "__init__"))
    usual_timeout = httpx._config.DEFAULT_TIMEOUT_CONFIG

    def make(kind: Any, original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        given, proxy = kwargs.get("proxy"), facts.current()
        if proxy and isinstance(given, httpx.Proxy) and given.url.netloc.decode() == proxy.proxy:
            given.headers[LIBRARY] = "httpx"
        original(self, *args, **kwargs)
        options = named(original, self, *args, **kwargs)
        del options["self"]
        if not options.pop("proxy", None) and not options.get("uds") and options.get("trust_env", True):
            self._politeproxy = (functools.partial(kind, **options), {})

    def twin_of(transport: Any, proxy: facts.Facts) -> Any:
        make_twin, twins = transport._politeproxy
        context = getattr(getattr(transport, "_pool", None), "_ssl_context", None)
        has_own_roots = checks_with_own_roots(proxy, context)
        key = (proxy.url, has_own_roots)
        if key not in twins:
            fields = {OWN_ROOTS: "true"} if has_own_roots else {}
            twins[key] = make_twin(proxy=httpx.Proxy(proxy.url, headers=fields))
        return twins[key]

    def send(original: Function, self: Any, request: Any) -> Any:
        if hasattr(self, "_politeproxy") and (proxy := facts.for_url(request.url)):
            self = twin_of(self, proxy)
        return original(self, request)

    def twins_of(transport: Any) -> list[Any]:
        return list(transport._politeproxy[1].values()) if hasattr(transport, "_politeproxy") else []

    def close(original: Function, self: Any, *args: Any) -> None:
        for transport in (*twins_of(self), self):
            original(transport, *args)

    async def aclose(original: Function, self: Any, *args: Any) -> None:
        for transport in (*twins_of(self), self):
            await original(transport, *args)

    def create(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        # Its connections are taken by requests that the proxy holds, and the wait for one has 5 s.
        if facts.current() and kwargs.get("timeout", usual_timeout) is usual_timeout:
            self.timeout.pool = None
        # A mount of None is how a script sends some hosts direct.
        if not kwargs.get("trust_env", True) or None in (kwargs.get("mounts") or {}).values():
            getattr(getattr(self, "_transport", None), "__dict__", {}).pop("_politeproxy", None)

    for kind in (plain, waiting):
        wraps(kind, "__init__")(functools.partial(make, kind))
    for replacements, wrapper in ((sends, send), (closes, close), (acloses, aclose), (creates, create)):
        for replace in replacements:
            replace(wrapper)


def fit_aiohttp(aiohttp: Any) -> None:
    """`trust_env` would do, but it also sends the logins in ~/.netrc."""
    create, request = wraps(aiohttp.ClientSession, "__init__"), wraps(aiohttp.ClientSession, "_request")
    create_hop = wraps(aiohttp.ClientRequest, "__init__")
    usual_timeout, plain_connector = aiohttp.client.DEFAULT_TIMEOUT, aiohttp.TCPConnector
    # Its usual limit includes the wait for one of its 100 connections, which a paced crawl outlasts.
    patient_timeout = aiohttp.ClientTimeout(sock_read=usual_timeout.total, sock_connect=usual_timeout.sock_connect)
    distrusting: WeakSet[Any] = WeakSet()
    # Before this version it does not check a pin through a proxy, so such a request must go direct.
    checks_pins = int(aiohttp.__version__.split(".")[1]) >= 11

    @create
    def _(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if not kwargs.get("trust_env", True):
            distrusting.add(self)

    def is_default(session: Any) -> bool:
        return session is not None and type(session.connector) is plain_connector and session not in distrusting

    @request
    def _(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_default(self) and self.timeout is usual_timeout and facts.current():
            kwargs.setdefault("timeout", patient_timeout)
        return original(self, *args, **kwargs)

    @create_hop
    def _(original: Function, self: Any, method: str, url: Any, **kwargs: Any) -> None:
        session: Any = kwargs.get("session")
        if is_default(session) and (proxy := facts.for_url(url)):
            given = (kwargs.get("ssl"), getattr(session.connector, "_ssl", False))
            choices = [choice for choice in given if choice not in (None, True)]
            if not choices:
                # It loads its roots when it is imported, which may be before `start()`.
                kwargs["ssl"] = context_for(proxy.bundle)
            is_pinned = is_secure(url) and any(hasattr(choice, "fingerprint") for choice in choices)
            if not kwargs.get("proxy") and (checks_pins or not is_pinned):
                kwargs["proxy"] = type(url)(proxy.url)
                if choices and (is_pinned or checks_with_own_roots(proxy, choices[0])):
                    kwargs["proxy_headers"] = {**(kwargs.get("proxy_headers") or {}), OWN_ROOTS: "true"}
        original(self, method, url, **kwargs)


def fit_curl_cffi(session: Any) -> None:
    """Its timeout is for the whole request."""

    @wraps(session.BaseSession, "__init__")
    def _(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if proxy := facts.current():
            if "timeout" not in kwargs and isinstance(getattr(self, "timeout", None), (int, float)):
                self.timeout += proxy.max_wait
            # It too finds its roots when it is imported.
            if getattr(self, "verify", None) is True:
                self.verify = proxy.bundle


def fit_playwright(module: Any) -> None:
    """Its timeout is for the whole page. The browser itself is fitted by the hook for Node, which launches it."""

    @wraps(module.TimeoutSettings, "navigation_timeout")
    def _(original: Function, self: Any, timeout: float | None = None) -> Any:
        milliseconds, proxy = original(self, timeout), facts.current()
        is_default, settings = timeout is None, self
        while settings:
            own = (getattr(settings, name, 0) for name in ("_default_timeout", "_default_navigation_timeout"))
            is_default = is_default and all(value is None for value in own)
            settings = getattr(settings, "_parent", None)
        return milliseconds + proxy.max_wait * 1000 if proxy and is_default and milliseconds else milliseconds


def fit_selenium(webdriver: Any) -> None:
    """Chromium passes over the proxy variables on a desktop, on macOS and for loopback."""

    @wraps(webdriver.ChromiumDriver, "start_session")
    def _(original: Function, self: Any, capabilities: Any, *args: Any, **kwargs: Any) -> Any:
        if proxy := facts.current():
            config = getattr(self.command_executor, "_client_config", None)
            if config and isinstance(config.timeout, (int, float)):
                config.timeout += proxy.max_wait
            capabilities = dict(capabilities)
            for key in capabilities.keys() & {"goog:chromeOptions", "ms:edgeOptions"}:
                flags = capabilities[key].get("args", [])
                added = chromium_flags(proxy, flags, has_own_proxy=bool(capabilities.get("proxy")))
                capabilities[key] = {**capabilities[key], "args": [*added, *flags]}
        return original(self, capabilities, *args, **kwargs)


def chromium_flags(proxy: facts.Facts, own: list[str], *, has_own_proxy: bool) -> list[str]:
    from urllib.request import getproxies_environment

    trust = f"--ignore-certificate-errors-spki-list={proxy.ca_key}"
    if has_own_proxy or any(flag.lstrip("-").startswith(OWN_PROXY_FLAGS) for flag in own):
        return [trust]
    names = [name.lstrip("*.") for name in getproxies_environment().get("no", "").replace(",", " ").split()]
    exempt = [rule for name in names for rule in ((name, f"*.{name}") if name else ("*",))]
    return [trust, f"--proxy-server=http://{proxy.proxy}", "--proxy-bypass-list=" + ";".join(["<-loopback>", *exempt])]
