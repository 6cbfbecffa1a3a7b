# Runs on a node, with Python 3.9: read the token, and print the broker's zipapp in base64.
# The arguments are the seconds to keep trying, the route, the pin or "", and the broker's URLs.
import base64
import hashlib
import http.client
import ssl
import sys
import time
from urllib import error, request

patience, route, pin, *urls = sys.argv[1:]


class PinnedSocket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        super().do_handshake(block)
        if hashlib.sha256(self.getpeercert(True) or b"").hexdigest() != pin:
            raise OSError("its certificate is not the pinned one")


def fetch(url: str, token: str, proxies: dict[str, str]) -> bytes:
    context = ssl.create_default_context()
    if pin:
        context.check_hostname, context.verify_mode, context.sslsocket_class = False, ssl.CERT_NONE, PinnedSocket
    asked = request.Request(url + route)
    asked.add_unredirected_header("Authorization", f"Bearer {token}")
    opener = request.build_opener(request.ProxyHandler(proxies), request.HTTPSHandler(context=context))
    return bytes(opener.open(asked, timeout=15).read())


def main() -> None:
    token, deadline, failures = sys.stdin.readline().strip(), time.monotonic() + float(patience), {}
    # A proxy would see the token of a plain HTTP request.
    proxy = request.getproxies().get("https")
    ways = [(url, proxies) for url in urls for proxies in ([{}, {"https": proxy}] if proxy else [{}])]
    while True:
        for url, proxies in ways:
            try:
                return print(base64.b64encode(fetch(url, token, proxies)).decode())
            except (OSError, http.client.HTTPException) as failure:
                failures[url] = f"{url} ({getattr(failure, 'reason', failure)})"
                if isinstance(failure, error.HTTPError) and failure.code == 401:
                    sys.exit(f"towline: the broker at {url} no longer knows this allocation")
        if time.monotonic() >= deadline:
            sys.exit(f"towline: cannot reach the broker at {', '.join(failures.values())}. Check broker_url.")
        time.sleep(1)


main()
