"""S3: where a URL leads, how requests are signed, and whole transfers against moto."""

import calendar
import hashlib
import io
import os
import time

import pytest

import towline
from support.ec2 import moto  # noqa: F401
from towline._submit.credentials import find_s3_access
from towline_pilot.transfers import s3
from towline_pilot.transfers.buckets import locate
from towline_pilot.transfers.carrier import Carrier
from towline_pilot.transfers.retries import UnwantedError
from towline_pilot.transfers.signing import signed

# ruff: noqa: F811
OWN = {"endpoint": "http://store.test:9000/"}


@pytest.mark.parametrize(
    ("url", "access", "bucket_url", "region"),
    [
        ("s3://b/d/k", {}, "https://b.s3.us-east-1.amazonaws.com", "us-east-1"),
        ("s3://b/d/k", {"region": "eu-west-2"}, "https://b.s3.eu-west-2.amazonaws.com", "eu-west-2"),
        ("s3://b.s3.us-west-2.amazonaws.com/d/k", OWN, "https://b.s3.us-west-2.amazonaws.com", "us-west-2"),
        ("s3://s3.amazonaws.com/b.c/d/k", {}, "https://s3.us-east-1.amazonaws.com/b.c", "us-east-1"),
        ("s3://ceph.test/b/d/k", OWN, "https://ceph.test/b", "us-east-1"),
        ("s3://b/d/k", OWN, "http://store.test:9000/b", "us-east-1"),
        ("s3://store.test:9000/b/d/k", OWN, "http://store.test:9000/b", "us-east-1"),
    ],
)
def test_htcondors_forms_and_an_endpoint_lead_to_the_bucket(url, access, bucket_url, region):
    assert locate(url, access)[:3] == (bucket_url, "d/k", region)


def test_the_submit_files_key_beats_the_environments_which_beats_the_profiles(tmp_path):
    (tmp_path / "config").write_text("[profile lab]\nregion = eu-north-1\n")
    (tmp_path / "keys").write_text("[lab]\naws_access_key_id = saved\naws_secret_access_key = 100%\n")
    (tmp_path / "id").write_bytes(b"\xef\xbb\xbffiled\r\n")
    environ = {"AWS_CONFIG_FILE": f"{tmp_path}/config", "AWS_SHARED_CREDENTIALS_FILE": f"{tmp_path}/keys"}
    environ["AWS_PROFILE"] = "lab"
    saved = {"key_id": "saved", "secret": "100%", "region": "eu-north-1", "endpoint": ""}
    assert find_s3_access({}, "", environ) == saved
    environ |= {"AWS_ACCESS_KEY_ID": "exported", "AWS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": "t"}
    with pytest.warns(towline.TowlineWarning, match="temporary"):
        assert find_s3_access({}, "", environ).items() >= {"key_id": "exported", "token": "t"}.items()
    files = {"access_key_id_file": "id", "secret_access_key_file": "id"}
    assert find_s3_access(files, str(tmp_path), environ) == saved | {"key_id": "filed", "secret": "filed"}
    (tmp_path / "keys").write_text("hush\n")
    with pytest.raises(towline.InputError, match="not a valid AWS settings file") as caught:
        find_s3_access({}, "", environ)
    assert "hush" not in str(caught.value)


@pytest.mark.components
@pytest.mark.parametrize("token", [None, "a/b+c="])
@pytest.mark.parametrize(
    "target",
    [
        "/b/a%20b%2B%C3%A9~//x",
        "/b/?prefix=a%2Fb%20c&list-type=2&a=1&a-b=2",
        "/b/k?uploads=",
        "/k?uploadId=x&partNumber=2",
    ],
)
def test_signatures_equal_botocores(target, token):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    url = f"http://127.0.0.1:9000{target}"
    theirs = AWSRequest("PUT", url, {"x-amz-checksum-mode": "ENABLED"}, b"body")
    S3SigV4Auth(Credentials("id", "se/cret", token), "s3", "eu-west-2").add_auth(theirs)
    now = calendar.timegm(time.strptime(theirs.headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ"))
    access, content = {"key_id": "id", "secret": "se/cret", "token": token}, hashlib.sha256(b"body").hexdigest()
    ours = signed("PUT", url, {"x-amz-checksum-mode": "ENABLED"}, content, access, "eu-west-2", now)
    assert ours["Authorization"] == theirs.headers["Authorization"]


@pytest.fixture(scope="module")
def store(moto):
    import boto3

    client = boto3.Session().client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    client.create_bucket(Bucket="lab")
    return client


def content_of(store, key):
    return store.get_object(Bucket="lab", Key=key)["Body"].read()


@pytest.mark.components
@pytest.mark.thorough
def test_a_large_object_goes_up_in_parts_and_a_stopped_upload_leaves_none(store, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)
    content, means = os.urandom(11 << 20), {"plugins": {}, "s3": find_s3_access({}, "", os.environ)}
    (tmp_path / "big").write_bytes(content)
    carrier = Carrier(means, str(tmp_path), lambda: True)
    carrier.send({"s3://lab/big": f"{tmp_path}/big"})
    assert store.head_object(Bucket="lab", Key="big")["ETag"].endswith('-3"')
    carrier.fetch("s3://lab/big", f"{tmp_path}/back")
    assert (tmp_path / "back").read_bytes() == content
    stopped = Carrier(means, str(tmp_path), lambda: "Uploads" not in store.list_multipart_uploads(Bucket="lab"))
    with pytest.raises(UnwantedError):
        stopped.send({"s3://lab/other": f"{tmp_path}/big"})
    assert "Uploads" not in store.list_multipart_uploads(Bucket="lab")


@pytest.mark.components
def test_tasks_read_and_write_a_bucket_without_seeing_the_key(store, tmp_path, monkeypatch):
    for key in ("in/a b+é.txt", "in/deep/c", "one"):
        store.put_object(Bucket="lab", Key=key, Body=f"{key}\n".encode())
    presigned = store.generate_presigned_url("put_object", {"Bucket": "lab", "Key": "presigned"})
    host = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    (tmp_path / "id").write_text("dummy\n")
    (tmp_path / "secret").write_text("hush-hush\n")
    (tmp_path / "job.sub").write_text(f"""
        shell = cat a* deep/c one >all; env; grep -rs hush-[h]ush .. | wc -l >seen
        aws_access_key_id_file = id
        aws_secret_access_key_file = secret
        transfer_input_files = s3://lab/in/, s3://{host}/lab/$(name)
        transfer_output_remaps = "seen = {presigned}"
        output_destination = s3://lab/run$(Process)
        output = logs/env
        queue name in one absent""")
    monkeypatch.chdir(tmp_path)
    with towline.local(cpus=1) as pool:
        bundle = pool.submit_file("job.sub")
        assert bundle.wait().states == {"done": 1, "failed": 1}
        assert list(bundle.tasks())[1]["reason"].endswith("/lab/absent: the server answered 404 NoSuchKey")
        bundle.copy_stream(0, "stdout", tail := io.BytesIO())
    assert content_of(store, "run0/all").decode() == "in/a b+é.txt\nin/deep/c\none\n"
    assert content_of(store, "presigned") == b"0\n"
    assert content_of(store, "run0/env").endswith(tail.getvalue()[-100:])
    assert b"TOWLINE_TASK=0" in content_of(store, "run0/env")
    assert b"hush" not in content_of(store, "run0/env")
    assert sorted(os.listdir(tmp_path)) == ["id", "job.sub", "secret"]
