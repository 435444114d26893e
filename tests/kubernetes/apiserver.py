"""A real kube-apiserver and etcd on loopback. It has no nodes, so it only judges and stores."""

import secrets
import subprocess

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.kubernetes.waiting import free_port, until


class ApiServer:
    def __init__(self, folder, stack):
        self._folder, self._stack, self._processes = folder, stack, {}
        etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peers}",
        )
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (folder / "accounts.key").write_bytes(key)
        token, port = secrets.token_hex(16), free_port()
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        (folder / "kubeconfig").touch()
        self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--cert-dir={folder}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={folder / 'tokens.csv'}",
            f"--service-account-key-file={folder / 'accounts.key'}",
            f"--service-account-signing-key-file={folder / 'accounts.key'}",
            "--service-account-issuer=https://127.0.0.1",
            # No controller runs here to make a namespace's default account.
            "--disable-admission-plugins=ServiceAccount",
        )
        self._kubectl = [
            *("kubectl", f"--server=https://127.0.0.1:{port}", f"--token={token}"),
            f"--certificate-authority={folder / 'apiserver.crt'}",
            f"--kubeconfig={folder / 'kubeconfig'}",
            f"--cache-dir={folder / 'cache'}",
        ]
        until(
            lambda: self.kubectl("get", "--raw=/readyz").returncode == 0,
            "the API server",
            unless=self._require_alive,
        )

    def kubectl(self, *arguments, text=None):
        return subprocess.run(
            [*self._kubectl, *map(str, arguments)], input=text, capture_output=True, text=True
        )

    def must(self, *arguments, text=None):
        result = self.kubectl(*arguments, text=text)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def objections(self, *objects):
        """What it says against creating these, warnings included. Empty if it would take them."""
        arguments = ["apply", "--dry-run=server", "--validate=strict", "--filename=-"]
        result = self.kubectl(*arguments, text=yaml.safe_dump_all(objects))
        assert result.stderr or result.stdout.count("(server dry run)") == len(objects)
        return result.stderr

    def _start(self, program, *arguments):
        with (self._folder / f"{program}.log").open("wb") as log:
            process = subprocess.Popen([program, *arguments], stdout=log, stderr=log)
        self._processes[program] = self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def _require_alive(self):
        for program, process in self._processes.items():
            assert process.poll() is None, (self._folder / f"{program}.log").read_text()[-4000:]
