"""Teaches karmadad the WorkerPool kind over HTTPS. It imports nothing of karmadad; any language would do.

It makes itself a certificate, listens on loopback, and prints the configuration to apply to the host:

    python webhook_server.py > /tmp/workerpool-webhook.yaml &
"""

import argparse
import base64
import json
import socket
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from string import Template
from typing import Any

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

ADDRESS = "127.0.0.1"

Json = dict[str, Any]


def answer(request: Json) -> Json:
    pool = request["object"]
    spec = pool["spec"]
    match request["operation"]:
        case "InterpretReplica":
            return {"replicas": spec["workers"], "replicaRequirements": {"resourceRequest": {"cpu": spec["cpu"]}}}
        case "ReviseReplica":
            return patch("/spec/workers", request["replicas"])
        case "Retain":
            return patch("/spec/paused", request["observedObject"]["spec"]["paused"])
        case "InterpretStatus":
            return {"rawStatus": {"readyWorkers": ready_workers(pool)}}
        case "AggregateStatus":
            return patch("/status", {"readyWorkers": sum(map(ready_workers, request.get("aggregatedStatus", [])))})
        case "InterpretHealth":
            return {"healthy": ready_workers(pool) >= spec["workers"]}
        case "InterpretDependency":
            where = {"namespace": request["namespace"], "name": spec["configMap"]}
            return {"dependencies": [{"apiVersion": "v1", "kind": "ConfigMap", **where}]}
    return {"successful": False, "status": {"code": 400, "message": f"{request['operation']} is not supported"}}


def ready_workers(holder: Json) -> int:
    return int(holder.get("status", {}).get("readyWorkers", 0))


def patch(path: str, value: Any) -> Json:
    operations = json.dumps([{"op": "add", "path": path, "value": value}])
    return {"patchType": "JSONPatch", "patch": base64.b64encode(operations.encode()).decode()}


async def interpret(http_request: web.Request) -> web.Response:
    context = await http_request.json()
    request = context.pop("request")
    return web.json_response(context | {"response": {"uid": request["uid"], "successful": True} | answer(request)})


def self_signed(name: x509.GeneralName) -> tuple[ssl.SSLContext, bytes]:
    """A server's TLS settings, and the certificate that its clients must trust."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "workerpool webhook")])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(minutes=5))
        .not_valid_after(now + timedelta(days=30))
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        tls.load_cert_chain(file.name)
    return tls, certificate


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the WorkerPool interpreter and print its configuration.")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    listener = socket.create_server((ADDRESS, parser.parse_args().port))
    tls, certificate = self_signed(x509.IPAddress(ip_address(ADDRESS)))

    configuration = Template(Path(__file__).with_name("webhook.yaml").read_text())
    url = f"https://{ADDRESS}:{listener.getsockname()[1]}/interpret"
    print(configuration.substitute(URL=url, CA_BUNDLE=base64.b64encode(certificate).decode()), flush=True)

    app = web.Application(client_max_size=8 * 2**20)
    app.router.add_post("/interpret", interpret)
    web.run_app(app, sock=listener, ssl_context=tls, print=None)


if __name__ == "__main__":
    main()
