import io
import random
import threading
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse

from tests.support import wait_for
from trainers.errors import InputError
from trainers.store import open_store
from trainers.store.s3 import S3Client


@pytest.fixture(params=["store", "bucket"])
def any_store(request):
    place = request.getfixturevalue(request.param)
    return open_store(getattr(place, "address", place))


def writing(text):
    return lambda folder: (folder / "file").write_text(text)


def test_the_first_writer_of_a_name_wins_and_no_draft_is_seen(any_store):
    def write(folder):
        assert any_store.find("a/b") is None
        assert any_store.publish("a/b", writing("first"))
        writing("second")(folder)

    assert not any_store.publish("a/b", write)
    assert (any_store.get("a/b") / "file").read_text() == "first"
    assert not any_store.names("drafts")


def test_names_sizes_and_removal(any_store):
    for key in ("a/1", "a/10", "a/deeper/2", "ab/3"):
        any_store.publish(key, writing("x" * 10_000))
    assert any_store.names("a") == ["1", "10", "deeper"]
    assert [any_store.size(key) // 10_000 for key in ("a", "a/1", "b")] == [3, 1, 0]
    assert any_store.find("a/1")
    any_store.remove("a/1")
    assert not any_store.has("a/1") and any_store.find("a/1") is None
    any_store.publish("a/1", writing("again"))
    assert (any_store.get("a/1") / "file").read_text() == "again"


@pytest.mark.parametrize("name", ["file", "checksums.json"])
@pytest.mark.parametrize("damaged", ["", "xxxx\0"])
def test_damage_is_named_to_a_reader_and_made_again_by_a_writer(store, caplog, name, damaged):
    store.publish("a/b", writing("xxxxx"))
    (path := store.get("a/b") / name).write_text(damaged)
    with pytest.raises(InputError, match=f"{path} is damaged"):
        store.get("a/b")
    store.ensure("a/b", writing("again"))
    assert (store.get("a/b") / "file").read_text() == "again" and f"{path} is dam" in caplog.text


def test_an_artefact_without_checksums_is_accepted_unless_it_is_no_json(store):
    store.record("a/b", lambda: [1])
    (store.get("a/b") / "checksums.json").unlink()
    assert store.has_intact("a/b") and store.read_record("a/b") == [1]
    (store.get("a/b") / "record.json").write_text("")
    with pytest.raises(InputError, match=r"a/b/record\.json is damaged"):
        store.read_record("a/b")
    assert not store.has_intact("a/b")


def test_only_one_living_process_has_a_claim(any_store):
    with any_store.lease() as first, any_store.lease() as second:
        assert first.claim("study")
        assert not second.claim("study")
        assert second.claim("another")
        assert {"study", "another"} <= any_store.leased_keys()
    assert any_store.leased_keys() == set()


def test_a_dead_processes_lease_holds_nothing(store):
    with store.lease() as held:
        (store.root / "leases" / "dead").write_text("theirs\n")
        assert held.claim("theirs")


def test_a_dead_processes_last_renewal_may_reach_the_bucket_late(bucket, monkeypatch):
    monkeypatch.setattr("trainers.store.bucket.LEASE_WATCH_SECONDS", 2)
    store, objects = open_store(bucket), S3Client.from_url(bucket)
    renewals = [b"late\nstudy", b"first\nstudy"]

    def renew(**_):
        if renewals:
            objects.put("leases/dead", io.BytesIO(renewals.pop()), only_if_new=False)

    with store.lease() as held:
        renew()
        store._s3.client.meta.events.register("after-call.s3.HeadObject", renew)
        assert held.claim("study")
    assert not renewals


def test_a_store_from_a_later_release_is_refused(store):
    store.record("a/b", dict)
    (store.root / "store.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="format version 2"):
        open_store(store.root)


def test_a_folder_of_the_users_is_not_taken_for_a_store(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="is not a store"):
        open_store(tmp_path)


def test_a_bad_address_is_refused_at_once(s3, monkeypatch):
    with pytest.raises(InputError, match="is not a store"):
        open_store(f"s3://{s3.bucket}")
    with pytest.raises(InputError, match="NoSuchBucket"):
        open_store("s3://no-such-bucket/store")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match="credentials"):
        open_store(f"s3://{s3.bucket}/store")


def test_a_machine_fetches_a_corpus_once(bucket, monkeypatch):
    open_store(bucket).publish("datasets/a", writing("corpus"))
    workers, fetched, get = [open_store(bucket) for _ in range(4)], [], S3Client.get

    def counted(objects, name, into):
        fetched.append(name)
        time.sleep(0.2)
        return get(objects, name, into)

    monkeypatch.setattr(S3Client, "get", counted)
    threads = [threading.Thread(target=worker.get, args=["datasets/a"]) for worker in workers]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert fetched == ["datasets/a.zip"]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-30], lambda data: data.replace(b"xx", b"yy")]
)
def test_a_damaged_object_is_named_and_removed(bucket, caplog, damage):
    store, objects = open_store(bucket), S3Client.from_url(bucket)
    store.publish("checkpoints/a", writing("x" * 100))
    objects.get("checkpoints/a.zip", content := io.BytesIO())
    objects.put("checkpoints/a.zip", io.BytesIO(damage(content.getvalue())), only_if_new=False)
    assert not store.has_intact("checkpoints/a")
    assert f"{bucket}/checkpoints/a.zip is damaged" in caplog.text
    assert not store.has("checkpoints/a")


def on_upload(store, handler):
    on_request(store, "PutObject", handler)


def test_a_request_that_timed_out_is_sent_again(bucket, monkeypatch):
    monkeypatch.setattr("trainers.store.s3.RETRY_SECONDS", 0)
    body = SimpleNamespace(stream=lambda: [b"<Error><Code>RequestTimeout</Code></Error>"])
    answers = [AWSResponse("", 400, {}, body) for _ in range(2)]
    on_upload(store := open_store(bucket), lambda **_: answers.pop() if answers else None)
    assert store.record("a/b", lambda: [1]) == [1] and not answers


LARGE = random.Random(0).randbytes(11 << 20)


def write_large(folder):
    (folder / "file").write_bytes(LARGE)


@pytest.fixture
def multipart_store(bucket, monkeypatch):
    """A store that uploads LARGE in three parts, of the least size that S3 allows."""
    monkeypatch.setattr("trainers.store.s3.MULTIPART_THRESHOLD_BYTES", 5 << 20)
    monkeypatch.setattr("trainers.store.s3.PART_BYTES", 5 << 20)
    monkeypatch.setattr("trainers.store.s3.RETRY_SECONDS", 0)
    store = open_store(bucket)
    yield store
    assert not unfinished_uploads(store)


def on_request(store, operation, handler):
    store._s3.client.meta.events.register(f"before-send.s3.{operation}", handler)


def unfinished_uploads(store):
    objects = store._s3
    return objects.client.list_multipart_uploads(Bucket=objects.bucket).get("Uploads", [])


def test_a_large_artefact_goes_in_parts_and_only_a_failed_part_is_sent_again(multipart_store):
    sizes = []

    def fail_second(request, **_):
        sizes.append(int(request.headers["Content-Length"]) >> 20)
        body = SimpleNamespace(stream=lambda: [b"<Error><Code>SlowDown</Code></Error>"])
        return AWSResponse("", 503, {}, body) if len(sizes) == 2 else None

    on_request(multipart_store, "UploadPart", fail_second)
    assert multipart_store.publish("features/a", write_large)
    assert (multipart_store.get("features/a") / "file").read_bytes() == LARGE
    assert not multipart_store.publish("features/a", write_large)
    assert sizes == [5, 5, 5, 1]


def test_a_multipart_upload_loses_to_a_writer_that_finishes_first(multipart_store, bucket):
    def finish_first(**_):
        assert open_store(bucket).publish("features/a", writing("first"))

    on_request(multipart_store, "CompleteMultipartUpload", finish_first)
    assert not multipart_store.publish("features/a", write_large)
    assert (multipart_store.get("features/a") / "file").read_text() == "first"


def test_a_multipart_upload_that_the_service_dropped_starts_again(multipart_store):
    objects, dropped = multipart_store._s3, []

    def drop_once(**_):
        if not dropped:
            dropped.extend(unfinished_uploads(multipart_store))
            upload = {key: dropped[0][key] for key in ("Key", "UploadId")}
            objects.client.abort_multipart_upload(Bucket=objects.bucket, **upload)

    on_request(multipart_store, "CompleteMultipartUpload", drop_once)
    assert multipart_store.publish("features/a", write_large) and dropped
    assert (multipart_store.get("features/a") / "file").read_bytes() == LARGE


def test_an_interrupted_multipart_upload_leaves_nothing(multipart_store):
    def interrupt(**_):
        raise KeyboardInterrupt

    on_request(multipart_store, "CompleteMultipartUpload", interrupt)
    with pytest.raises(KeyboardInterrupt):
        multipart_store.publish("features/a", write_large)
    assert not multipart_store.has("features/a")


def test_a_service_that_ignores_the_condition_on_a_write_is_refused(bucket):
    events = (store := open_store(bucket))._s3.client.meta.events
    events.register("before-sign.s3.PutObject", lambda request, **_: without_condition(request))
    with pytest.raises(InputError, match="ignores If-None-Match"):
        store.lease()


def without_condition(request):
    del request.headers["If-None-Match"]


def test_a_lease_is_written_at_most_once_a_second_and_misses_no_key(bucket):
    store, writes = open_store(bucket), []
    with store.lease() as held:
        on_upload(store, lambda **_: writes.append(time.monotonic()))
        assert held.claim("one") and held.claim("another")
        for number in range(30):
            held.hold(f"key{number}")
        wait_for(lambda: len(store.leased_keys()) == 32)
    assert len(writes) >= 3 and all(after - before >= 1 for before, after in pairwise(writes))
