"""An OpenID Connect provider on loopback, as far as a gateway sees one."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


class Issuer(contextlib.AbstractContextManager):
    def __init__(self, path="/realm", tls=None):
        self.keys = {"RS256": rsa.generate_private_key(65537, 2048)}
        """By algorithm, which is also each key's id."""
        self.is_down = False
        self.on_request = lambda path: None
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.on_request(self.path)
                self.send_response(503 if issuer.is_down else 200)
                self.end_headers()
                self.wfile.write(json.dumps(issuer._document(self.path)).encode())

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}{path}"
        self.jwks_uri = f"{self.url}/keys"
        self.names = {path: self.url}
        """What the discovery document under each path calls the issuer."""
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def _document(self, path):
        if name := self.names.get(path.removesuffix("/.well-known/openid-configuration")):
            return {"issuer": name, "jwks_uri": self.jwks_uri}
        return {
            "keys": [
                jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), True) | {"kid": name}
                for name, key in self.keys.items()
            ]
        }

    def rotate(self):
        self.keys = {"ES256": ec.generate_private_key(ec.SECP256R1())}

    def token(self, key=None, algorithm=None, header=None, **claims):
        name, own = next(iter(self.keys.items()))
        usual = {"iss": self.url, "aud": "coinfer", "sub": "dana", "exp": time.time() + 3600}
        claims = {k: v for k, v in (usual | claims).items() if v is not None}
        key = None if algorithm == "none" else key or own
        return jwt.encode(claims, key, algorithm or name, {"kid": name} | (header or {}))

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
