"""A real HDFS that demands Kerberos and TLS, with an MIT KDC of its own on loopback."""

from __future__ import annotations

import contextlib
import functools
import http.client
import os
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from support import hdfs_install as install
from support.hdfs import Hdfs, write_site

REALM = "COPYHOLD.TEST"
SUPERUSER = "hdfs/localhost"
PASSWORD = "test-only"  # Of a key store that lasts as long as the test.


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def listening(
    command: Sequence[str], port: int, log: Path, env: Mapping[str, str]
) -> Iterator[None]:
    """Runs a server, from when it listens. The kernel ends it if this process dies first."""
    with open(log, "wb") as output:
        tethered = ["setpriv", "--pdeathsig", "KILL", *command]
        process = subprocess.Popen(tethered, env=env, stdout=output, stderr=output, cwd=log.parent)
    try:
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-6000:]}")
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


class SecureHdfs(Hdfs):
    """Its own helpers use a delegation token of the superuser."""

    scheme = "swebhdfs"
    host = "localhost"  # The name in the principals and the certificate.

    @property
    def env(self) -> dict[str, str]:
        """With no ticket: add login()."""
        return {
            **super().env,
            "KRB5_CONFIG": str(self.home / "krb5.conf"),
            "KRB5CCNAME": f"FILE:{self.home}/no-ticket",
            "COPYHOLD_HDFS_CA_FILE": str(self.home / "certificate.pem"),
        }

    def login(self, principal: str = SUPERUSER) -> dict[str, str]:
        """Runs kinit, as the superuser or "alice", and returns where the ticket is."""
        cache = f"FILE:{self.home}/ticket-{principal.replace('/', '-')}"
        self._kerberos("kinit", "-c", cache, "-k", "-t", f"{self.home}/keytab", principal)
        return {"KRB5CCNAME": cache}

    @functools.cached_property
    def token(self) -> str:
        return self.order("token")[0]

    def credentials(self) -> dict[str, str]:
        return {"delegation": self.token}

    def connect(self, address: str) -> http.client.HTTPConnection:
        context = ssl.create_default_context(cafile=self.home / "certificate.pem")
        return http.client.HTTPSConnection(address, timeout=120, context=context)

    def prepare(self, conf: Path) -> None:
        self._start_kdc()
        self._make_certificate(conf)
        keytab, web = f"{self.home}/keytab", f"HTTP/localhost@{REALM}"
        self.java_options = [f"-Djava.security.krb5.conf={self.home}/krb5.conf"]
        self.settings |= {
            "hadoop.security.authentication": "kerberos",
            "hadoop.http.authentication.type": "kerberos",
            "hadoop.http.authentication.kerberos.principal": web,
            "hadoop.http.authentication.kerberos.keytab": keytab,
            "dfs.web.authentication.kerberos.principal": web,
            "dfs.web.authentication.kerberos.keytab": keytab,
            "dfs.block.access.token.enable": "true",
            "dfs.data.transfer.protection": "authentication",
            "dfs.http.policy": "HTTPS_ONLY",
            "dfs.webhdfs.rest-csrf.enabled": "true",
            "dfs.webhdfs.rest-csrf.browser-useragents-regex": "^copyhold.*",
        }
        for node in ("namenode", "datanode"):
            self.settings[f"dfs.{node}.kerberos.principal"] = f"{SUPERUSER}@{REALM}"
            self.settings[f"dfs.{node}.keytab.file"] = keytab
            self.settings[f"dfs.{node}.https{'-' if node == 'namenode' else '.'}address"] = (
                "localhost:0"
            )

    def _kerberos_env(self) -> dict[str, str]:
        profile = str(self.home / "krb5.conf")
        path = f"{os.environ['PATH']}:/usr/sbin"
        return {"PATH": path, "KRB5_CONFIG": profile, "KRB5_KDC_PROFILE": profile}

    def _kerberos(self, *command: str) -> None:
        subprocess.run(command, env=self._kerberos_env(), check=True, stdout=subprocess.DEVNULL)

    def _start_kdc(self) -> None:
        port = free_port()
        (self.home / "krb5.conf").write_text(f"""
[libdefaults]
    default_realm = {REALM}
    dns_lookup_kdc = false
    dns_lookup_realm = false
    dns_canonicalize_hostname = false
    qualify_shortname = ""
    rdns = false
    udp_preference_limit = 1
[realms]
    {REALM} = {{
        kdc = 127.0.0.1:{port}
        kdc_listen = 127.0.0.1:{port}
        kdc_tcp_listen = 127.0.0.1:{port}
        database_name = {self.home}/principals
        key_stash_file = {self.home}/stash
    }}
""")
        self._kerberos("kdb5_util", "create", "-s", "-P", PASSWORD)
        for principal in (SUPERUSER, "HTTP/localhost", "alice"):
            self._kerberos("kadmin.local", "-p", "admin", "addprinc", "-randkey", principal)
            keytab = f"{self.home}/keytab"
            self._kerberos("kadmin.local", "-p", "admin", "ktadd", "-k", keytab, principal)
        kdc = listening(["krb5kdc", "-n"], port, self.home / "kdc.log", self._kerberos_env())
        self._cleanup.enter_context(kdc)

    def _make_certificate(self, conf: Path) -> None:
        keys = f"{self.home}/keys.p12"
        keytool = [install.java_tool("keytool"), "-keystore", keys, "-storepass", PASSWORD]
        names = ["-dname", "CN=localhost", "-ext", "san=dns:localhost,ip:127.0.0.1"]
        install.run(*keytool, "-genkeypair", "-keyalg", "EC", "-validity", "2", *names)
        install.run(*keytool, "-exportcert", "-rfc", "-file", self.home / "certificate.pem")
        store = {"location": keys, "password": PASSWORD, "keypassword": PASSWORD, "type": "pkcs12"}
        settings = {f"ssl.server.keystore.{name}": value for name, value in store.items()}
        write_site(conf / "ssl-server.xml", settings)
        write_site(conf / "ssl-client.xml", {})
