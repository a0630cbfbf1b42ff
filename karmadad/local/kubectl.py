"""Runs the real kubectl with credentials that karmadad has found, for the commands that stream."""

import base64
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

import orjson

from karmadad.api.objects import Object
from karmadad.kube.access import Access
from karmadad.kube.errors import CredentialsError
from karmadad.kube.kubeconfig import new_kubeconfig
from karmadad.local.binaries import locate_kubectl
from karmadad.local.errors import file_errors

_EXTRA = "Impersonate-Extra-"


def become_kubectl(access: Access, arguments: Sequence[str]) -> NoReturn:
    """kubectl takes this process's place, and so its terminal, signals and exit code.

    Credentials are in no argument or variable. On Linux they are in no file either.
    """
    program, kubeconfig = locate_kubectl(), orjson.dumps(kubeconfig_for(access))
    # The kubeconfig names the proxy, if karmadad would use one.
    environment = {
        name: value for name, value in os.environ.items() if name.upper() not in ("HTTPS_PROXY", "HTTP_PROXY")
    }
    sys.stdout.flush()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and kubectl would inherit that
    with file_errors(program):
        if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
            with os.fdopen(os.memfd_create("kubeconfig", flags=0), "wb", buffering=0) as memory:
                memory.write(kubeconfig)
                environment["KUBECONFIG"] = f"/proc/self/fd/{memory.fileno()}"
                os.execve(program, [str(program), *arguments], environment)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(kubeconfig)
            kubectl = subprocess.Popen([program, *arguments], env={**environment, "KUBECONFIG": file.name})
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda received, _: kubectl.send_signal(received))
            sys.exit(kubectl.wait())


def kubeconfig_for(access: Access) -> Object:
    """A kubeconfig that says what the access does. It names no file and no plugin."""
    login = access.login
    if login.headers or access.proxy_headers:
        raise CredentialsError(f"kubectl cannot send the extra headers that {access.server} needs; use the gateway")
    cluster = {
        "server": access.server,
        "tls-server-name": login.server_name,
        "insecure-skip-tls-verify": login.tls.insecure,
        "certificate-authority-data": "" if login.tls.insecure else base64.b64encode(login.tls.ca).decode(),
        # kubectl always lets a SOCKS proxy resolve names, and knows only the shorter scheme.
        "proxy-url": str(access.proxy or "").replace("socks5h://", "socks5://", 1),
    }
    username, _, password = ("" if login.token else login.basic).partition(":")
    user: Object = {
        "token": login.token,
        "username": username,
        "password": password,
        "client-certificate-data": base64.b64encode(login.tls.certificate).decode(),
        "client-key-data": base64.b64encode(login.tls.key).decode(),
    }
    for header, value in login.impersonation:
        if header.startswith(_EXTRA):
            user.setdefault("as-user-extra", {}).setdefault(unquote(header.removeprefix(_EXTRA)), []).append(value)
        elif header == "Impersonate-Group":
            user.setdefault("as-groups", []).append(value)
        else:
            user["as-uid" if header == "Impersonate-Uid" else "as"] = value
    return new_kubeconfig("member", ("member", _set_only(cluster)), ("member", _set_only(user)))


def _set_only(entry: Object) -> Object:
    return {key: value for key, value in entry.items() if value}
