"""The two S3 requests that Arrow cannot make. Both raise OSError, as Arrow does."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

_LOST_THE_RACE = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}


@dataclass(frozen=True)
class S3Object:
    bucket: str
    key: str
    region: str
    user: str = field(repr=False)
    query: str = field(repr=False)

    def put_if(self, expected: bytes, content: bytes) -> bool:
        """Write only over `expected` (b"" if missing). False if the server cannot promise that."""
        with self._connected() as client:
            try:
                found = client.get_object(Bucket=self.bucket, Key=self.key)
                held, tag = found["Body"].read(), found["ETag"]
                # HTTP quotes the tag, but Ceph and DigitalOcean Spaces match it only when bare.
                conditions = [{"IfMatch": tag}, {"IfMatch": tag.strip('"')}]
            except client.exceptions.NoSuchKey:
                held, conditions = b"", [{"IfNoneMatch": "*"}]
            for condition in conditions if held == expected else ():
                try:
                    client.put_object(Bucket=self.bucket, Key=self.key, Body=content, **condition)
                    break
                except client.exceptions.ClientError as error:
                    code = error.response["Error"].get("Code")
                    if code == "NotImplemented":
                        return False
                    if code not in _LOST_THE_RACE:
                        raise
        return True

    def read_at(self, length: int, position: int) -> bytes:
        """For a read that failed in Arrow with no cause given."""
        with self._connected() as client:
            span = f"bytes={position}-{position + length - 1}"
            return bytes(
                client.get_object(Bucket=self.bucket, Key=self.key, Range=span)["Body"].read()
            )

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Any]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _client(self.user, self.query, self.region)
        except (BotoCoreError, ClientError) as error:
            raise OSError(str(error)) from None


@functools.cache
def _client(user: str, query: str, region: str) -> Any:
    """For the server and the credentials that Arrow takes from the same URI."""
    import boto3
    from botocore.config import Config

    options = dict(parse_qsl(query))
    key, _, secret = user.partition(":")
    endpoint = options.get("endpoint_override")
    if endpoint and "://" not in endpoint:
        endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
    return boto3.Session().client(
        "s3",
        endpoint_url=endpoint,
        region_name=region,
        aws_access_key_id=unquote(key) or None,
        aws_secret_access_key=unquote(secret) or None,
        config=Config(
            connect_timeout=5,
            read_timeout=10,
            retries={"total_max_attempts": 1},
            request_checksum_calculation="when_required",
        ),
    )
