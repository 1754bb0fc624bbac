"""Settings and keys, from where AWS's command line takes them. Each source is a local mock."""

import datetime
import itertools
import json
import ssl
import subprocess
import urllib.parse

import pytest
from support.cluster import wait_until
from support.s3 import HttpMock, Reply, S3Proxy, error
from support.s3_servers import DOMAIN, KEY, SECRET
from support.trees import make_file

NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
KEYS = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"


@pytest.fixture
def home(tmp_path):
    """Writes the shared files, and gives the environment of a user who has only those."""

    def write(config="", credentials="", encoding="utf-8"):
        (tmp_path / ".aws").mkdir(exist_ok=True)
        (tmp_path / ".aws" / "config").write_bytes(config.encode(encoding))
        (tmp_path / ".aws" / "credentials").write_bytes(credentials.encode(encoding))
        files = {"AWS_CONFIG_FILE": "", "AWS_SHARED_CREDENTIALS_FILE": ""}
        return {"HOME": str(tmp_path), **files, **NO_KEYS}

    return write


@pytest.fixture
def put(copyhold, store, tmp_path):
    def run(env, code=0, source=None):
        source = source or make_file(tmp_path / "f", "text")
        done = copyhold("put", "--wait=2s", source, store.url("f"), env=env, code=code)
        assert code or store.read("f") == source.read_bytes()
        return done.stderr

    return run


SAVINGS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tight": lambda text: text.replace(" = ", "=").rstrip(),
    "pasted": lambda text: text.replace(SECRET, f'"{SECRET}"  # mine').replace("aws_", "  AWS_"),
}


@pytest.mark.parametrize("saving", [*SAVINGS, "utf-16"])
def test_a_profile_gives_the_endpoint_region_and_keys(put, home, proxy, saving):
    config = f"""[default]
endpoint_url = http://127.0.0.1:1
[profile lab]
services = lab-services
region = lab-1
[services lab-services]
s3 =
  endpoint_url = {proxy.url}
"""
    credentials = f"[default]\naws_access_key_id = wrong\n[lab]\n{KEYS}"
    save = SAVINGS.get(saving, str)
    env = home(save(config), save(credentials), "utf-16" if saving == "utf-16" else "utf-8")
    proxy.on("", proxy.forward_signed, times=99)
    put(env | {"AWS_PROFILE": "lab", "AWS_ENDPOINT_URL": ""})
    assert f"={KEY}/" in proxy.seen[0].headers["authorization"]
    assert "/lab-1/s3/" in proxy.seen[0].headers["authorization"]
    put(env | {"AWS_PROFILE": "lab"})  # The variable wins, and leads to the server itself.


@pytest.mark.parametrize(
    ("config", "env", "cause"),
    [
        ("", {}, "there are no keys"),
        ("[lab]\nregion = a\n", {"AWS_PROFILE": "lab"}, "[profile lab]"),
        ("[default]\naws_access_key_id = a\n", {}, "no secret access key"),
        (f"[default]\n{SECRET.replace('=', '')}\n", {}, "config, line 2"),
        ("[default]\nsso_account_id = 1\n", {}, "export-credentials"),
        ("[default]\nrole_arn = a\nsource_profile = default\n", {}, "leads to another"),
        ("[default]\ncredential_source = Ec2InstanceMetadata\n", {}, "METADATA_DISABLED forbids"),
        ("[default]\ncredential_process = echo secret/of\n", {}, "must give a JSON object"),
        ("[default]\ns3 =\n addressing_style = dns\n", {}, "auto, path or virtual"),
        ("[default]\nservices = gone\n", {"AWS_ENDPOINT_URL": ""}, "[services gone]"),
        ("", {"AWS_ENDPOINT_URL": "http://me:secret/of@127.0.0.1"}, "must be a URL"),
        ("", {"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "must be a URL"),
    ],
    ids=itertools.count(),
)
def test_a_wrong_setting_is_named(put, home, config, env, cause):
    said = put(home(config) | env, code=78)
    assert cause in said and "secret/of" not in said


def test_keys_in_a_url_are_refused_and_not_repeated(copyhold):
    assert "hunter2" not in copyhold("ls", "s3://me:hunter2@bucket/a", code=64).stderr


def test_a_wrong_secret_is_denied_and_not_shown(put, server):
    said = put({"AWS_SECRET_ACCESS_KEY": "hunter2"}, code=77)
    assert "SignatureDoesNotMatch" in said and "hunter2" not in said + server.log()


def test_the_bucket_can_be_in_the_host_name(put, home, store):
    env = home(f"[default]\n{KEYS}s3 =\n  addressing_style = virtual\n")
    put(env | {"AWS_ENDPOINT_URL": f"http://{DOMAIN}:{store.server.port}"})


def test_an_authority_of_its_own_is_trusted_when_named(put, store, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=s3"
    command += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"
    subprocess.run(command.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with S3Proxy(store.server, tls) as secure:
        assert "AWS_CA_BUNDLE" in put(secure.env, code=78)
        put(secure.env | {"AWS_CA_BUNDLE": str(certificate)})


def test_a_proxy_is_used_as_the_environment_says(put, proxy):
    def pass_on(request):
        request.target = "/" + request.target.split("/", 3)[3]
        return proxy.forward(request)

    proxy.on("", pass_on, times=99)
    put({"http_proxy": proxy.url})
    assert proxy.count("complete") == 1


class Issuer(HttpMock):
    """STS, a container's agent and an instance's service in one. Only its latest keys work."""

    def __init__(self, proxy, lasts_s=3600):
        super().__init__()
        self.proxy, self.lasts_s, self.issued, self.is_revoked = proxy, lasts_s, 0, False
        proxy.on("", self.check, times=999)

    def check(self, request):
        token = request.headers.get("x-amz-security-token")
        if self.is_revoked or (token or request.query["X-Amz-Security-Token"]) != self.token():
            return error(400, "ExpiredToken", f"<Message>{token} has expired</Message>")
        return self.proxy.forward_signed(request)

    def token(self):
        return f"secret-token+/={self.issued}"

    def answer(self, request):
        if request.path == "/latest/api/token":
            return Reply(body=b"session")
        if request.path.endswith("/security-credentials/"):
            return Reply(body=b"trainer")
        self.issued, self.is_revoked = self.issued + 1, False
        lasts = datetime.timedelta(seconds=self.lasts_s)
        keys = {"AccessKeyId": f"ASIA{self.issued}", "SecretAccessKey": "secret-key"}
        keys["Expiration"] = (datetime.datetime.now(datetime.timezone.utc) + lasts).isoformat()
        if request.method != "POST":
            name = "SessionToken" if request.path == "/process" else "Token"
            return Reply(body=json.dumps({"Version": 1, name: self.token(), **keys}).encode())
        fields = "".join(
            f"<{k}>{v}</{k}>" for k, v in {**keys, "SessionToken": self.token()}.items()
        )
        return Reply(body=f"<R><Result><Credentials>{fields}</Credentials></Result></R>".encode())


def source_env(kind, issuer, home, tmp_path):
    """The environment that asks for that source, and what its last request must hold."""
    token = str(make_file(tmp_path / "token", "secret-identity\n"))
    fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
    role = "role_arn = arn:aws:iam::1:role/a\n"
    process = f"\"/usr/bin/python3\" -c '{fetch}' {issuer.url}/process"
    sts = {"AWS_ENDPOINT_URL_STS": issuer.url}
    instance = {"AWS_EC2_METADATA_DISABLED": "", "AWS_EC2_METADATA_SERVICE_ENDPOINT": issuer.url}
    config, env, sign = {
        "process": (
            f"[default]\ncredential_process = {process}",
            {},
            "/process",
        ),
        "web identity": (
            "",
            sts | {"AWS_ROLE_ARN": "arn:a", "AWS_WEB_IDENTITY_TOKEN_FILE": token},
            "WebIdentityToken=secret-identity'",
        ),
        "web profile": (f"[default]\n{role}web_identity_token_file = {token}", sts, "role/a"),
        "role": (
            f"[default]\n{role}source_profile = base\n[profile base]\n{KEYS}",
            sts,
            f"Credential={KEY}/",
        ),
        "container": (
            "",
            {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{issuer.url}/keys",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token,
            },
            "'authorization': 'secret-identity'",
        ),
        "instance": ("", instance, "'x-aws-ec2-metadata-token': 'session'"),
    }[kind]
    return home(config) | issuer.proxy.env | env, sign


@pytest.mark.parametrize(
    "kind", ["process", "web identity", "web profile", "role", "container", "instance"]
)
def test_keys_that_expire_are_renewed_in_mid_upload(put, home, proxy, server, tmp_path, kind):
    def expire(request):
        issuer.is_revoked = True
        return issuer.check(request)

    proxy.on("part", expire)
    with Issuer(proxy) as issuer:
        env, sign = source_env(kind, issuer, home, tmp_path)
        said = put(env)
    assert (issuer.issued, proxy.count("begin"), proxy.count("part")) == (2, 1, 2)
    assert sign in urllib.parse.unquote(repr(issuer.seen[-1]))
    stored = b"".join(file.read_bytes() for file in server.state.iterdir() if file.is_file())
    assert "secret-" not in said + server.log() and b"secret-" not in stored


def test_keys_are_renewed_before_they_are_refused(copyhold, store, home, proxy, tmp_path):
    with Issuer(proxy, lasts_s=2) as issuer:
        proxy.rules.insert(0, ["part", "", 999, lambda _: error(503, "SlowDown")])
        env, _ = source_env("container", issuer, home, tmp_path)
        writer = copyhold.start("put", make_file(tmp_path / "f", "x"), store.url("f"), env=env)
        wait_until(lambda: issuer.issued > 1, "new keys")
        proxy.rules[0][2] = 0
        writer.ends()


def test_a_token_that_the_server_quotes_is_not_shown(put, home, proxy):
    proxy.on("", error(400, "ExpiredToken", "<Message>secret-token has expired</Message>"), 99)
    said = put(proxy.env | {"AWS_SESSION_TOKEN": "secret-token"}, code=77)
    assert "ExpiredToken" in said and "secret-token" not in said


def test_no_metadata_service_is_asked_unless_the_configuration_says(put, home):
    """The namespace has no route to one, so an attempt would end as "unreachable"."""
    assert "no keys" in put(home() | {"AWS_EC2_METADATA_DISABLED": ""}, code=78)


def test_a_containers_token_does_not_leave_the_machine_in_the_clear(put, home):
    env = home() | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1.invalid/keys"}
    assert "on this machine" in put(env, code=78)
