"""These classes run real PostgreSQL, MinIO and SeaweedFS servers."""

import os
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from minio.credentials import StaticProvider

from benchmarks.rigs.server import Server, program
from infra.errors import InfraError, ServiceError
from infra.ports import LOOPBACK, bindable_port
from infra.store.s3 import S3Store

_NOBODY = 65534


class Postgres(Server):
    name = "PostgreSQL"

    def __init__(self) -> None:
        super().__init__()
        self._port, self.password = bindable_port(), secrets.token_hex(12)
        self.url = f"postgresql://prowl@{LOOPBACK}:{self._port}/postgres"
        debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = Path(debians[-1] if debians else program("initdb")).parent
        # It refuses to run as root.
        self._as_user = (
            [] if os.geteuid() else ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
        )
        if self._as_user:
            os.chown(self.folder, _NOBODY, _NOBODY)
        (secret := self.folder / "password").write_text(self.password)
        options = ["--pgdata=data", "--username=prowl", f"--pwfile={secret}", "--auth=scram-sha-256", "--encoding=UTF8"]
        command = [*self._as_user, str(self._programs / "initdb"), *options, "--locale=C", "--no-sync"]
        if (done := subprocess.run(command, cwd=self.folder, capture_output=True, text=True)).returncode:
            raise ServiceError(f"PostgreSQL's initdb failed: {done.stderr.strip()}")

    def client_settings(self) -> dict[str, str]:
        return {"PGPASSWORD": self.password}

    def command(self) -> Sequence[str]:
        (self.folder / "data" / "postmaster.pid").unlink(missing_ok=True)  # a killed server's
        options = [
            "-D",
            "data",
            "-h",
            LOOPBACK,
            "-p",
            str(self._port),
            "-k",
            "",
            "-c",
            "dynamic_shared_memory_type=mmap",
            "-F",  # A killed process loses nothing without fsync, and syncing every database slows each restart.
        ]
        return [*self._as_user, str(self._programs / "postgres"), *options]

    def ready(self) -> bool:
        command = [str(self._programs / "pg_isready"), "-q", "-h", LOOPBACK, "-p", str(self._port), "-U", "prowl"]
        return not subprocess.run(command).returncode


class S3Server(Server):
    def __init__(self) -> None:
        super().__init__()
        self.port, self._keys = bindable_port(), (secrets.token_hex(10), secrets.token_hex(20))
        self.endpoint = f"http://{LOOPBACK}:{self.port}"

    def store(self, bucket: str, prefix: str) -> S3Store:
        store = S3Store(self.endpoint, bucket, prefix, StaticProvider(*self._keys))
        store.ensure_bucket()
        return store

    def create_bucket(self, bucket: str) -> None:
        self.store(bucket, "")

    def client_settings(self) -> dict[str, str]:
        return dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), self._keys, strict=True))

    def ready(self) -> bool:
        try:
            self.store("ready", "trial").put(b"ready")
        except InfraError:
            return False
        return True


class Minio(S3Server):
    name = "MinIO"

    def command(self) -> Sequence[str]:
        options = ["--quiet", "--anonymous", "--address", f"{LOOPBACK}:{self.port}", "--certs-dir", "certs"]
        return [program("minio"), "server", *options, "data"]

    def settings(self) -> Mapping[str, str]:
        user, password = self._keys
        return {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}


class Seaweed(S3Server):
    name = "SeaweedFS"

    def __init__(self) -> None:
        super().__init__()
        ports = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        self._ports = [f"-{option}={bindable_port()}" for option in (*ports, "s3.port.grpc")]

    def command(self) -> Sequence[str]:
        options = [f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-dir=.", "-master.telemetry=false", *self._ports]
        options += [
            "-master.volumeSizeLimitMB=64",
            "-volume.max=64",
            "-master.raftHashicorp",
            "-master.electionTimeout=1s",
        ]
        options += [f"-{part}.localSocket={self.folder / part}.sock" for part in ("filer", "s3")]
        return [program("weed"), "server", *options, "-s3", f"-s3.port={self.port}", "-s3.port.iceberg=0"]

    def settings(self) -> Mapping[str, str]:
        return self.client_settings()
