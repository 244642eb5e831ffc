"""The webhook's HTTPS server."""

import logging
import ssl
from pathlib import Path

from aiohttp import web

from isolcpuset.errors import InputError
from isolcpuset.manifests.config import load_config
from isolcpuset.parsing.reader import read_text
from isolcpuset.serving.address import Address
from isolcpuset.serving.http import json_application, listening
from isolcpuset.serving.probes import probe
from isolcpuset.serving.tasks import race
from isolcpuset.webhook.config import load_groups
from isolcpuset.webhook.reloading import Reloading
from isolcpuset.webhook.review import answer

log = logging.getLogger(__name__)

PATH = "/pods/mutate"
#: A body at the webhook. The API server takes 3 MiB, which may be protobuf and grow as JSON.
MAX_BODY = 8 << 20
#: JSON values in it.
MAX_VALUES = 500_000
MAX_PEM = 1 << 20


async def serve(
    address: Address, *, config: Path | None, cert: Path, key: Path, binder: Path | None = None
) -> None:
    files = [config] if config else []
    groups = Reloading("configuration", lambda: load_groups(config) if config else (), *files)
    settings = Reloading(
        "binder's settings", lambda: load_config(binder).placement, *filter(None, [binder])
    )
    tls = Reloading("certificate", lambda: _context(cert, key), cert, key)
    # Each handshake moves to the latest context. Loading into the listener's own would leave it
    # without a key, if the new pair did not match.
    listener = tls.value
    listener.sni_callback = lambda link, _name, _context: setattr(link, "context", tls.value)
    answers = {PATH: lambda body: answer(body, groups.value, settings.value)}
    app = json_application(answers, most_bytes=MAX_BODY, most_values=MAX_VALUES)
    app.add_routes(web.get(path, probe(lambda: None)) for path in ("/healthz", "/readyz"))
    async with listening(app, address, tls=listener, decompress=False) as bound:
        log.info("serving https://%s%s with %d resource groups", bound, PATH, len(groups.value))
        await race(groups.follow(), settings.follow(), tls.follow())


def _context(cert: Path, key: Path) -> ssl.SSLContext:
    for path in (cert, key):
        read_text(path, limit=MAX_PEM)  # OpenSSL does not say which file it could not read
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(cert, key, password="")  # or it would prompt for one
    except OSError as error:
        cause = getattr(error, "reason", None) or "not PEM, or encrypted"
        raise InputError(
            f"cannot use the certificate {cert} with the key {key}: {cause}",
            hint="give a PEM certificate and its own key, without a passphrase",
        ) from error
    return context
