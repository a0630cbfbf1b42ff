"""What the host keeps of a token, and whom it admits."""

from datetime import UTC, datetime, timedelta

import pytest

from karmadad.api.cluster import Cluster
from karmadad.api.meta import decode
from karmadad.core.registration import StoredToken, digest, id_of, is_token, objection

NOW = datetime(2026, 1, 1, tzinfo=UTC)
TOKEN = "abc123." + "s" * 26
STORED = StoredToken("abc123", "edge", digest(TOKEN), NOW + timedelta(hours=1), "für Köln")
ONE, TWO = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "12")


@pytest.mark.parametrize("text", ["", "abc12", "abc123.", f"{TOKEN}\n", TOKEN.upper(), f"../{TOKEN}", TOKEN[:-1]])
def test_only_a_whole_token_or_an_id_names_a_secret(text):
    assert (id_of(text), is_token(text)) == ("", False)
    assert (id_of(TOKEN), is_token(TOKEN), id_of("abc123"), is_token("abc123")) == ("abc123", True, "abc123", False)


def test_a_token_is_read_back_from_its_secret_unless_that_was_spoilt():
    secret = STORED.to_secret()
    assert StoredToken.from_secret(secret) == STORED
    assert STORED.matches(TOKEN) and not STORED.matches(TOKEN[:-1] + "t") and not STORED.matches(STORED.digest)
    assert StoredToken.from_secret({**secret, "type": "Opaque"}) is None
    for key in ("cluster", "expiration"):
        for value in ("", "!", "/w==", "MjAyNi0wMS0wMVQwMDowMA=="):
            assert StoredToken.from_secret({**secret, "data": {**secret["data"], key: value}}) is None


def test_a_token_admits_one_name_and_one_claim_until_it_expires():
    spent = STORED._replace(claim=digest("mine"))
    assert STORED.refusal("edge", "any", NOW) == STORED.refusal("", "any", NOW) == spent.refusal("", "mine", NOW) == ""
    assert "is for the member edge" in STORED.refusal("other", "any", NOW)
    assert "has been used" in spent.refusal("edge", "theirs", NOW)
    assert "expired at 2026-01-01T01:00:00Z" in spent.refusal("edge", "mine", STORED.expires)


@pytest.mark.parametrize(
    ("metadata", "spec", "member_id", "complaint"),
    [
        ({}, {}, ONE, ""),
        ({}, {}, "", ""),
        ({"name": "other"}, {"syncMode": "Push"}, TWO, ""),
        ({}, {}, TWO, f"rebuilt on purpose, annotate the Cluster with karmadad.io/member-id={TWO}"),
        ({"name": "other"}, {}, ONE, "already a member, as other"),
        ({}, {"syncMode": "Push"}, "", "in Push mode"),
        ({"deletionTimestamp": "2026-01-01T00:00:00Z"}, {}, "", "still leaving"),
    ],
)
def test_a_name_or_a_cluster_that_is_taken_is_refused(metadata, spec, member_id, complaint):
    metadata = {"name": "edge", "annotations": {"karmadad.io/member-id": ONE}, **metadata}
    found = objection(
        "edge", [decode({"metadata": metadata, "spec": {"syncMode": "Pull", **spec}}, Cluster)], member_id
    )
    assert complaint in found and bool(found) == bool(complaint)
