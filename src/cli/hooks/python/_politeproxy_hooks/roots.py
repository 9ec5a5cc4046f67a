"""Tells whether a client checks certificates in a way of its own. The proxy must then tunnel it."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from . import facts

if TYPE_CHECKING:
    import ssl

# Listing a context's roots is slow, so each list is kept with the counts that it had then.
listed: WeakKeyDictionary[Any, tuple[dict[str, int], frozenset[object]]] = WeakKeyDictionary()


@functools.lru_cache(maxsize=4)
def context_for(bundle: str) -> ssl.SSLContext:
    import ssl

    context = ssl.create_default_context(cafile=bundle)
    if sys.platform == "win32":
        # There every default context has the system's stores too, with intermediates that no bundle lists.
        context.load_default_certs()
    return context


@functools.lru_cache(maxsize=4)
def ca_in(bundle: str) -> bytes:
    import ssl

    with open(bundle, "rb") as file:
        first, end, _ = file.read().partition(b"-----END CERTIFICATE-----")
    return ssl.PEM_cert_to_DER_cert((first + end).decode())


def roots_of(context: Any) -> frozenset[object]:
    counts = context.cert_store_stats()
    if context not in listed or listed[context][0] != counts:
        # A site's own certificate is counted but not listed, so the count stands for those.
        unlisted = counts["x509"] - counts["x509_ca"]
        roots = [*context.get_ca_certs(binary_form=True), *([unlisted] if unlisted else [])]
        listed[context] = (counts, frozenset(roots))
    return listed[context][1]


def has_own_roots(proxy: facts.Facts, *contexts: Any) -> bool:
    """Whether the client would reject the proxy, or trusts a site that the proxy would reject."""
    try:
        roots = frozenset().union(*map(roots_of, contexts))
        return ca_in(proxy.bundle) not in roots or not roots <= roots_of(context_for(proxy.bundle))
    except (AttributeError, NotImplementedError):
        # The contexts of pyOpenSSL and truststore do not tell.
        return True


def checks_with_own_roots(proxy: facts.Facts, context: Any) -> bool:
    return bool(getattr(context, "verify_mode", False)) and has_own_roots(proxy, context)


def urllib3_has_own_roots(proxy: facts.Facts, options: dict[str, Any]) -> bool:
    import ssl

    context, file, data = (options.get(name) for name in ("ssl_context", "ca_certs", "ca_cert_data"))
    mode = options.get("cert_reqs")
    if mode is None:
        mode = getattr(context, "verify_mode", ssl.CERT_REQUIRED)
    if options.get("assert_fingerprint"):
        return True
    if mode in (ssl.CERT_NONE, "CERT_NONE", "NONE"):
        return False
    if options.get("ca_cert_dir"):
        return True
    contexts = [context] if context else []
    if file == proxy.bundle and not data:
        contexts.append(context_for(proxy.bundle))
    elif file or data:
        try:
            contexts.append(ssl.create_default_context(cafile=file and os.path.expanduser(file), cadata=data))
        except OSError:
            # The client has an error of its own for that.
            return True
    return bool(contexts) and has_own_roots(proxy, *contexts)
