"""PostgreSQL, SeaweedFS and MLflow, run from their manifests, and this process's way to them."""

import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import boto3
import botocore.config

from tests.kubernetes.manifests import Manifests
from tests.kubernetes.pods import Namespace, Pod
from tests.kubernetes.waiting import free_port

BUCKET = "ccr"

# What the entrypoint of the official image does with the same variables and folder.
_POSTGRES = """
set -e
initdb --no-sync -E UTF8 -A scram-sha-256 -U "$POSTGRES_USER" --pwfile=<(echo "$POSTGRES_PASSWORD")
cat /docker-entrypoint-initdb.d/*.sql | postgres --single postgres
exec postgres -h 127.0.0.1 -p 5432 -k /var/run/postgresql
"""


class Services:
    def __init__(self, folder, stack, container=None):
        # Each password is this core, which any escaping leaves as it is, and awkward characters.
        self.cores = {name: secrets.token_hex(12) for name in ("key", "s3", "postgres", "mlflow")}
        key = self.cores["key"]
        self.s3_secret, self.password = f"{self.cores['s3']}/+x", f"{self.cores['postgres']}@:/x"
        self.s3_login = f"{key}:{quote(self.s3_secret, safe='')}"
        self.postgres_login = f"ccr:{quote(self.password, safe='')}"
        manifests = Manifests("base")
        self.namespace = namespace = Namespace(
            manifests,
            {
                "s3": {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": self.s3_secret},
                "postgres": {"PGPASSWORD": self.password},
            },
            container,
        )
        specs, self.pods = manifests.pods(), {}

        def start(name, command=None):
            self.pods[name] = Pod(namespace, specs[name], folder / name, command)
            stack.callback(self.pods[name].kill)
            return self.pods[name]

        weed = [namespace.localise(word) for word in specs["s3"]["containers"][0]["command"]]
        weed += [f"-{part}.port={free_port()}" for part in ("master", "volume", "filer")]
        store = start("s3", weed)
        start("postgres", ["bash", "-c", namespace.localise(_POSTGRES)]).wait_until_ready()
        start("mlflow").wait_until_ready()
        store.wait_until_ready()

        self.s3_endpoint = f"127.0.0.1:{namespace.port('s3')}"
        self.tracking_uri = f"http://127.0.0.1:{namespace.port('mlflow')}"
        self.s3 = boto3.client(
            "s3",
            endpoint_url=f"http://{self.s3_endpoint}",
            region_name="us-east-1",
            aws_access_key_id=key,
            aws_secret_access_key=self.s3_secret,
            config=botocore.config.Config(proxies={}, retries={"max_attempts": 10}),
        )
        self.s3.create_bucket(Bucket=BUCKET)

    def database(self, name):
        port = self.namespace.port("postgres")
        return f"postgresql+psycopg://{self.postgres_login}@127.0.0.1:{port}/{name}"

    def reachable(self, uri):
        """An s3:// URI with all that this process needs to open it."""
        query = f"scheme=http&endpoint_override={self.s3_endpoint}&region=us-east-1"
        return f"s3://{self.s3_login}@{uri.removeprefix('s3://')}?{query}"

    def upload(self, folder, uri):
        def put(file):
            key = f"{_key(uri)}/{file.relative_to(folder)}"
            self.s3.put_object(Bucket=BUCKET, Key=key, Body=file.read_bytes())

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, (file for file in folder.rglob("*") if file.is_file())))

    def list(self, uri):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=_key(uri))
        keys = [item["Key"] for page in pages for item in page.get("Contents", [])]
        return [f"s3://{BUCKET}/{key}" for key in keys if not key.endswith("/")]

    def read(self, uri):
        """The object, or None if there is none."""
        try:
            return self.s3.get_object(Bucket=BUCKET, Key=_key(uri))["Body"].read()
        except self.s3.exceptions.NoSuchKey:
            return None

    def dump(self, database):
        port = str(self.namespace.port("postgres"))
        return subprocess.check_output(
            ["pg_dump", "-h", "127.0.0.1", "-p", port, "-U", "ccr", database],
            env=os.environ | {"PGPASSWORD": self.password},
        )


def _key(uri):
    return uri.removeprefix(f"s3://{BUCKET}/")
