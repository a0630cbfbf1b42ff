"""Reaching an API server from a kubeconfig, with none of the code that the tests put on trial."""

import base64
import http.client
import json
import os
import queue
import select
import ssl
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import yaml

_KEEP_FOR = 20.0  # well short of when a server closes an idle connection


class Endpoint:
    """The server of a kubeconfig's current context, and a client certificate, token or exec plugin to open it."""

    def __init__(self, kubeconfig):
        self._directory = Path(kubeconfig).parent
        self._idle = queue.LifoQueue()
        config = yaml.safe_load(Path(kubeconfig).read_bytes())
        context = _named(config, "context", config["current-context"])
        cluster, user = _named(config, "cluster", context["cluster"]), _named(config, "user", context["user"])

        self.url = cluster["server"].rstrip("/")
        self.ca = self._pem(cluster, "certificate-authority")
        self.tls = ssl.create_default_context(cadata=self.ca or None)
        if cluster.get("insecure-skip-tls-verify"):
            self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE

        issued = _run_plugin(user["exec"]) if "exec" in user else {}
        token = issued.get("token") or user.get("token")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        certificate = issued.get("clientCertificateData") or self._pem(user, "client-certificate")
        if certificate:
            with tempfile.NamedTemporaryFile("w") as chain:
                print(certificate, issued.get("clientKeyData") or self._pem(user, "client-key"), sep="\n", file=chain)
                chain.flush()
                self.tls.load_cert_chain(chain.name)

    def send(self, method, path, body=None, headers=None, timeout=60.0):
        """The status and body of the reply. Threads may call it at once, and the server may have restarted."""
        url = urlsplit(self.url)
        connection = self._reusable() or http.client.HTTPSConnection(url.netloc, context=self.tls, timeout=timeout)
        try:
            if connection.sock:
                connection.sock.settimeout(timeout)
            connection.request(method, url.path + path, body, {**self.headers, **(headers or {})})
            response = connection.getresponse()
            reply = response.status, response.read()
        except BaseException:
            connection.close()
            raise
        self._idle.put((connection, time.monotonic()))
        return reply

    def hang_up(self):
        while connection := self._reusable():
            connection.close()

    def _reusable(self):
        """A handshake costs more than most requests. A connection with something to read has been closed."""
        with suppress(queue.Empty):
            while True:
                connection, since = self._idle.get_nowait()
                if connection.sock and time.monotonic() - since < _KEEP_FOR:
                    watch = select.poll()
                    watch.register(connection.sock, select.POLLIN)
                    if not watch.poll(0):
                        return connection
                connection.close()
        return None

    def _pem(self, entry, key):
        if f"{key}-data" in entry:
            return base64.b64decode(entry[f"{key}-data"]).decode()
        return (self._directory / entry[key]).read_text() if key in entry else ""


def _named(config, section, name):
    return next(entry[section] for entry in config[f"{section}s"] if entry["name"] == name)


def _run_plugin(plugin):
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": {"interactive": False}}
    env = {entry["name"]: entry["value"] for entry in plugin.get("env") or []}
    env = {**os.environ, **env, "KUBERNETES_EXEC_INFO": json.dumps(request)}
    return json.loads(subprocess.check_output([plugin["command"], *(plugin.get("args") or [])], env=env))["status"]
