"""How a gateway gets an issuer's keys, and how it keeps them."""

import asyncio
import ssl
import threading

import pytest

from coinfer.errors import Unauthorized, Unavailable
from coinfer.transport.tls.authority import create_authority
from coinfer.transport.tls.identity import AUTHORITY, CERTIFICATE, KEY
from coinfer_gateway import oidc
from coinfer_gateway.settings import OidcSettings
from tests.gateway.issuer import Issuer

TENANT = "aaaabbbb-0000-cccc-1111-dddd2222eeee"
VERSION_1 = f"https://sts.windows.net/{TENANT}/"


def checker(provider, **options):
    """From a token's claims to the name of its user."""
    settings = OidcSettings(oidc_issuer=provider.url, oidc_audience="coinfer", **options)
    issuer = oidc.Issuer(settings)

    async def name(**claims):
        return (await issuer.user(provider.token(**claims).encode())).name

    return name


def test_a_token_of_entras_other_issuer_waits_while_its_keys_are_on_their_way():
    asked, answer = threading.Event(), threading.Event()

    def hold_back_version_1(path):
        if path.startswith(f"/{TENANT}/.well-known"):
            asked.set()
            answer.wait(4)

    async def scenario(name):
        first = asyncio.create_task(name())
        assert await asyncio.to_thread(asked.wait, 30)
        second = asyncio.create_task(name(iss=VERSION_1))
        await asyncio.sleep(0)
        answer.set()
        return await asyncio.gather(first, second)

    with Issuer(f"/{TENANT}/v2.0") as provider:
        provider.names[f"/{TENANT}"] = VERSION_1
        provider.on_request = hold_back_version_1
        assert asyncio.run(scenario(checker(provider))) == ["oidc:dana", "oidc:dana"]


def test_entras_other_issuer_is_asked_again_for_a_token_that_needs_it(monkeypatch):
    monkeypatch.setattr(oidc, "_RETRY_SECONDS", 0)
    with Issuer(f"/{TENANT}/v2.0") as provider:
        name = checker(provider)
        assert asyncio.run(name()) == "oidc:dana"
        provider.names[f"/{TENANT}"] = VERSION_1
        assert asyncio.run(name(iss=VERSION_1)) == "oidc:dana"


@pytest.mark.parametrize("is_down", [False, True])
def test_made_up_tokens_cause_one_fetch(monkeypatch, is_down):
    monkeypatch.setattr(oidc, "_RETRY_SECONDS", 600)
    with Issuer() as provider:
        provider.is_down, provider.on_request = is_down, (paths := []).append
        name = checker(provider)
        for made_up in [{"header": {"kid": "other"}}, {"iss": "other"}] * 5:
            with pytest.raises(Unavailable if is_down else Unauthorized):
                asyncio.run(name(**made_up))
    assert len(paths) == (1 if is_down else 2)


def test_an_issuer_on_loopback_is_reached_without_the_proxy(monkeypatch):
    with Issuer() as provider, Issuer() as proxy:
        proxy.on_request = (proxied := []).append
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert asyncio.run(checker(provider)()) == "oidc:dana"
    assert not proxied


def test_keys_are_not_fetched_without_https(caplog):
    with Issuer() as provider:
        provider.jwks_uri = provider.jwks_uri.replace("http:", "ftp:")
        with pytest.raises(Unavailable):
            asyncio.run(checker(provider)())
    assert "without HTTPS" in caplog.text


def test_a_private_authority_is_trusted_only_as_oidc_ca(tmp_path):
    folder = create_authority(tmp_path).issue("login", 1, "gateway")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / CERTIFICATE, folder / KEY)
    with Issuer(tls=tls) as provider:
        assert asyncio.run(checker(provider, oidc_ca=folder / AUTHORITY)()) == "oidc:dana"
        with pytest.raises(Unavailable):
            asyncio.run(checker(provider)())
