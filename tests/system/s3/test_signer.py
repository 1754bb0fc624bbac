"""Our signatures against botocore's, on generated requests."""

import datetime
import json
import random
import string
import subprocess
import urllib.parse
from unittest import mock

from botocore import auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from support.cluster import BUILD

PIECES = [*string.punctuation, *"aZ09 \t\n", "é", "字", "🙂", "%2F", "//", "/./", "/../"]
PARAMETERS = ["uploads", "uploadId", "upload", "part", "part-number", "partNumber", "Z", "prefix"]
HEADERS = ["range", "if-match", "content-md5", "x-amz-meta-a", "x-amz-meta-a-b", "x-amz-meta-a0"]


def generate(chance):
    def text(pieces, least=0):
        return "".join(chance.choices(pieces, k=chance.randint(least, 12)))

    plain = string.ascii_letters + string.digits + "+/="
    service = chance.choice(["s3", "s3", "s3", "sts"])
    lasts = chance.choice([0, 0, 9]) * (service == "s3")
    return {
        "method": chance.choice(["GET", "PUT", "POST", "HEAD", "DELETE"]),
        "host": chance.choice(["b.s3.localhost", "127.0.0.1:7480", "[::1]:9000"]),
        "path": "/" + text(PIECES) * (service == "s3"),
        "query": {name: text(PIECES) for name in chance.sample(PARAMETERS, chance.randint(0, 5))},
        "headers": {name: text(plain + '":', 1) for name in chance.sample(HEADERS, 3)},
        "body": None if lasts or (service == "s3" and chance.random() < 0.3) else text(PIECES),
        "id": text(string.ascii_uppercase, 1),
        "secret": text(plain, 1) * 8,
        "token": chance.choice(["", text(plain, 1)]),
        "region": chance.choice(["us-east-1", "auto", "lab_2"]),
        "service": service,
        "time": chance.randrange(2**32),
        "lasts": lasts,
    }


def sign_with_botocore(case):
    query = urllib.parse.urlencode(case["query"], quote_via=urllib.parse.quote)
    url = f"https://{case['host']}{urllib.parse.quote(case['path'])}?{query}"
    request = AWSRequest(case["method"], url, case["headers"], (case["body"] or "").encode())
    signs_body = {"payload_signing_enabled": case["body"] is not None}
    request.context["client_config"] = Config(s3=signs_body)
    keys = Credentials(case["id"], case["secret"], case["token"] or None)
    if case["lasts"]:
        signer = auth.S3SigV4QueryAuth(keys, "s3", case["region"], case["lasts"])
    else:
        kind = auth.S3SigV4Auth if case["service"] == "s3" else auth.SigV4Auth
        signer = kind(keys, case["service"], case["region"])
    moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=case["time"])
    with mock.patch.object(auth, "datetime") as clock:
        clock.datetime.utcnow.return_value = moment
        signer.add_auth(request)
    return request


def test_signatures_agree_with_botocore():
    chance = random.Random(1)
    cases = [generate(chance) for _ in range(2000)]
    signer, requests = BUILD / "tests" / "s3_signer", "\n".join(map(json.dumps, cases))
    lines = subprocess.check_output(signer, input=requests, text=True).splitlines()
    for case, line in zip(cases, lines, strict=True):
        url, *headers = line.split("\t")
        theirs = sign_with_botocore(case)
        assert sorted(url.partition("?")[2].split("&")) == sorted(
            theirs.url.partition("?")[2].split("&")
        ), case
        if not case["lasts"]:
            assert headers[-1] == f"authorization: {theirs.headers['Authorization']}", case
