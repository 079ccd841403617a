"""Storage URIs must not contain secrets."""

from unittest import mock

import pytest
from pyarrow import fs

import raykt
from raykt.system.storage import Store, validate_no_credentials


@pytest.mark.parametrize(
    "uri",
    [
        "abfss://container@account.dfs.core.windows.net/runs",
        "abfs://container@account.dfs.core.windows.net/runs?credential_kind=workload_identity",
        "abfs://account@127.0.0.1:10000/container/ann@school.csv",
        "gs://anonymous@bucket/log.csv",
        "hdfs://ann@namenode:8020/runs",
        "hdfs://namenode:8020/ann@school/runs",
        "s3://bucket/R&D/answer-keys.csv",
        "s3://bucket/ann@school.csv?endpoint_override=keystone:9000",
    ],
)
def test_uri_without_secret_is_accepted(uri, monkeypatch):
    file_system_class = mock.Mock(**{"from_uri.return_value": (None, "root")})  # so that no host is contacted
    monkeypatch.setattr(fs, "FileSystem", file_system_class)
    assert Store.from_location(uri).root == "root"


@pytest.mark.parametrize(
    ("uri", "expected_fix"),
    [
        ("s3://name:hunter2@bucket/runs", "AWS_ACCESS_KEY_ID"),
        ("s3://name:hunter2/more@bucket/runs", "AWS_ACCESS_KEY_ID"),
        ("s3://hunter2@bucket/runs", "AWS_ACCESS_KEY_ID"),
        ("s3://bucket/runs?region=x&secret_key=hunter2", "AWS_ACCESS_KEY_ID"),
        ("abfss://container:hunter2@account.dfs.core.windows.net/runs", "az login"),
        ("abfs://:hunter2@account.blob.core.windows.net/container", "az login"),
        ("abfss://container@account.dfs.core.windows.net/runs?sv=2024&sig=hunter2", "az login"),
        ("abfss://container@account.dfs.core.windows.net/runs?client_id=1&client_secret=hunter2", "az login"),
        ("gs://bucket/runs?X-Goog-Signature=hunter2", "GOOGLE_APPLICATION_CREDENTIALS"),
    ],
)
def test_uri_with_secret_is_rejected(uri, expected_fix):
    with pytest.raises(raykt.UserError, match=expected_fix) as error:
        validate_no_credentials(uri)
    assert "hunter2" not in str(error.value)
