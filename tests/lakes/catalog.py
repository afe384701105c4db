"""A throwaway SeaweedFS, which has an Iceberg REST catalog beside its S3 server."""

import json
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from tests.lakes.support import KEY, SECRET
from tests.support.programs import free_port, require, wait_until

BUCKET = "warehouse"
USERS = [
    {
        "name": "ferry",
        "actions": ["Admin"],
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
    },
    {"name": "anonymous", "actions": ["Admin"]},  # The catalog's requests are not signed.
]


@contextmanager
def running_catalog():
    """Yields the URLs of the catalog and of its S3 server."""
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = {name: free_port() for name in (*names, "s3.port.iceberg")}
    catalog, s3 = (f"http://127.0.0.1:{ports[name]}" for name in ("s3.port.iceberg", "s3.port"))

    def has_bucket():
        headers = {"Content-Type": "application/x-amz-json-1.1"}
        body = json.dumps({"name": BUCKET}).encode()
        with suppress(OSError):
            request = Request(f"{s3}/buckets", body, headers, method="PUT")
            return build_opener(ProxyHandler({})).open(request, timeout=10).status == 200

    with tempfile.TemporaryDirectory(prefix="ferry-weed-") as folder:
        command = [require("weed"), "server", "-s3", f"-dir={folder}", "-master.telemetry=false"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
        command += ["-master.volumeSizeLimitMB=16", "-volume.max=64", "-master.raftHashicorp"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        Path(folder, "users.json").write_text(json.dumps({"identities": USERS}))
        command += [f"-s3.config={folder}/users.json"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=folder, env={"HOME": folder}, **quiet) as process:
            try:
                wait_until(has_bucket, "SeaweedFS to start", timeout=45, interval=0.3)
                yield catalog, s3
            finally:
                process.kill()
