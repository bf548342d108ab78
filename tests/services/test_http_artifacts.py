"""Artifacts among three organisations."""

import io
import secrets

import pytest
from admin_apps import Services, eventually
from msgspec.structs import replace

from pocl_admin import service
from pocl_chaincode.calls import AddRule, SubmitTask
from pocl_chaincode.encoding import sha256
from pocl_chaincode.records import Rule, Task
from pocl_ledger.artifacts import Artifacts, sign_submission
from pocl_ledger.client import credentials, wire
from pocl_ledger.client.endpoint import Endpoint
from pocl_ledger.client.ledger import HttpLedger
from pocl_ledger.errors import BadArtifact, Forbidden, Unavailable


class InMemory(Artifacts):
    """Stands for any other kind of storage, such as S3."""

    def __init__(self):
        self.held = {}

    def open(self, digest):
        if digest not in self.held:
            raise BadArtifact(f"artifact {digest} is missing")
        return io.BytesIO(self.held[digest])

    def _keep(self, digest, file, lasting):
        self.held[digest] = file.read()


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("artifacts"), 3) as net:
        net.found(
            miner=["m1", "gone"],
            aggregator=["a1"],
            auditor=["auditor"],
            requester=["asker", "rival"],
            wallet=["w1"],
        )
        yield net


def only(net, name, through):
    """Artifacts with no other admin app to turn to."""
    return HttpLedger([net.urls[through]], [net.key(name)], patience=0).artifacts


def holders(net, digest):
    return [
        name for name in net.organisations if (net.folder / name / "artifacts" / digest).exists()
    ]


def keep_only_at(net, digest, organisation):
    eventually(lambda: holders(net, digest) == net.organisations)
    for other in set(net.organisations) - {organisation}:
        (net.folder / other / "artifacts" / digest).unlink()


def readers(net, digest):
    def reads(name):
        try:
            return bool(only(net, name, "org2").get(digest))
        except Forbidden:
            return False

    return set(
        filter(reads, ["org1", "m1", "gone", "a1", "auditor", "asker", "rival", "w1", "who"])
    )


def test_an_artifact_goes_only_to_roles_that_need_it(net):
    store = only(net, "asker", "org1")
    weights, test_set, unnamed = (store.put(b"%d" % n) for n in range(3))
    task = Task("task", weights, weights, (1,), 1, test_set=test_set)
    net.ledger.require(sign_submission(store, net.key("asker"), task, ()))
    assert readers(net, weights) == {"org1", "m1", "gone", "a1", "auditor", "asker"}
    assert readers(net, test_set) == {"a1", "auditor", "asker"}
    assert readers(net, unnamed) == {"a1", "auditor"}

    # Not even the receipts that the first requester left on the ledger help another.
    copy = SubmitTask(replace(task, name="copy"))
    (outcome,) = net.ledger.send([net.key("rival").sign(copy, None, store.receipts(copy))])
    assert outcome.code == "too_few_receipts"
    net.ledger.require(net.key("gone").sign(AddRule(Rule("full"))))
    net.start_round()
    assert readers(net, test_set) == {"a1", "auditor", "asker"}
    assert readers(net, weights) == {"org1", "m1", "a1", "auditor", "asker"}

    same = Task("same", weights, weights, (1,), 1)
    net.ledger.require(sign_submission(only(net, "rival", "org3"), net.key("rival"), same, [b"0"]))
    assert readers(net, weights) == {"org1", "m1", "a1", "auditor", "asker", "rival"}


def test_a_warrant_serves_only_the_organisation_that_it_names(net):
    digest = only(net, "m1", "org1").put(b"sealed")
    warrant = credentials.sign(net.key("a1"), credentials.warrant_statement("org2", digest))
    headers = {wire.BETWEEN_ADMINS: "1", wire.WARRANT: warrant}

    def fetch(name):
        return b"".join(Endpoint(net.urls["org1"]).download(digest, net.key(name), headers, 0))

    assert fetch("org2") == b"sealed"
    for name in ("org3", "m1"):
        with pytest.raises(Forbidden):
            fetch(name)


@pytest.mark.parametrize("name", ["w1", "who", "auditor"])
def test_only_roles_that_make_artifacts_store_them(net, name):
    with pytest.raises(Forbidden):
        only(net, name, "org1").put(b"unwanted")
    assert holders(net, sha256(b"unwanted")) == []


def test_only_an_admin_app_gets_a_receipt_for_another(net):
    def pass_on(name, member):
        target, headers = f"/v1/artifacts/{sha256(b'')}", {wire.STORED_FOR: member}
        return Endpoint(net.urls["org1"]).ask(
            wire.Stored, "PUT", target, net.key(name), headers=headers
        )

    assert pass_on("org2", "m1").holders == ("org1",)
    for name, member in (("m1", "asker"), ("org2", "w1"), ("org2", "nobody")):
        with pytest.raises(Forbidden):
            pass_on(name, member)


def test_bytes_under_another_hash_are_not_kept(net):
    target = f"/v1/artifacts/{sha256(b'claimed')}"
    statement = credentials.request_statement("127.0.0.1", "PUT", target, b"")
    headers = {"Authorization": credentials.sign(net.key("m1"), statement)}
    assert net.http("org1", "PUT", target, data=b"other", headers=headers).status_code == 400
    assert holders(net, sha256(b"claimed")) == []
    assert not list((net.folder / "org1" / "artifacts").glob(".*"))


@pytest.mark.parametrize("size", [0, wire.MAX_REQUEST_BYTES + 1])
def test_an_admin_app_fetches_what_it_lacks(net, size):
    data = secrets.token_bytes(size)
    digest = only(net, "m1", "org3").put(data)
    keep_only_at(net, digest, "org3")
    assert only(net, "a1", "org1").get(digest) == data
    assert holders(net, digest) == ["org1", "org3"]


def test_one_new_class_stands_in_for_the_folder(tmp_path, monkeypatch):
    stores = {"org1": InMemory(), "org2": InMemory()}
    monkeypatch.setattr(service, "_open_artifacts", lambda config: stores[config.organisation])
    with Services(tmp_path, 2) as net:
        net.found(aggregator=["a1"])
        digest = only(net, "a1", "org1").put(b"model")
        assert stores["org1"].held.pop(digest) == stores["org2"].held[digest] == b"model"
        assert only(net, "a1", "org1").get(digest) == b"model"
    with pytest.raises(BadArtifact, match="does not match"):
        stores["org1"].receive(sha256(b"claimed"), [b"other"])
    assert list(stores["org1"].held) == [digest]


def test_a_large_upload_is_refused_with_its_reason(net):
    with pytest.raises(Forbidden):
        only(net, "w1", "org1").put(bytes(3 * wire.MAX_REQUEST_BYTES))


def test_a_damaged_copy_is_replaced_and_never_served(net):
    digest = only(net, "a1", "org1").put(b"model")
    eventually(lambda: len(holders(net, digest)) == 3)
    copies = [net.folder / name / "artifacts" / digest for name in net.organisations]
    for copy in copies[:2]:
        copy.write_bytes(b"rot")
    assert only(net, "a1", "org1").get(digest) == b"model" == copies[0].read_bytes()
    for copy in copies:
        copy.write_bytes(b"rot")
    with pytest.raises(BadArtifact, match="is missing"):
        net.connect("a1").artifacts.get(digest)


def test_while_an_organisation_is_down_nothing_is_called_missing(net):
    artifacts, digest = only(net, "a1", "org1"), only(net, "m1", "org3").put(b"far away")
    keep_only_at(net, digest, "org3")
    net.stop("org3")
    with pytest.raises(Unavailable, match="may be with org3"):
        artifacts.get(digest)
    assert holders(net, artifacts.put(b"two of three")) == ["org1", "org2"]
    net.stop("org2")
    with pytest.raises(Unavailable, match="only 1 of 3"):
        artifacts.put(b"one of three")
    net.start("org2", "org3")
    assert artifacts.get(digest) == b"far away"
