"""How the gateway reads a request, and what of it goes on."""

from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.core.gateway import callers, discovery
from karmadad.core.gateway.limits import RateLimiter, RecentAnswers
from karmadad.core.gateway.naming import named
from karmadad.core.gateway.requests import InvalidTarget, RequestTarget, attributes_of

PODS = "/api/v1/namespaces/shop/pods"


def asked(line):
    method, url = line.split()
    return attributes_of(method, RequestTarget.parse(url))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"GET {PODS}", "list pods shop -"),
        (f"HEAD {PODS}/web", "get pods shop web"),
        (f"GET {PODS}?watch", "watch pods shop -"),
        (f"GET {PODS}?watch=FALSE&watch=true", "list pods shop -"),
        (f"GET {PODS}/web?watch=true", "get pods shop web"),
        (f"GET {PODS}?fieldSelector=a=b,metadata.name==web", "list pods shop web"),
        (f"GET {PODS}?fieldSelector=metadata.name!=web", "list pods shop -"),
        (f"GET {PODS}?fieldSelector=a=b\\,metadata.name=web", "list pods shop -"),
        (f"DELETE {PODS}", "deletecollection pods shop -"),
        (f"POST {PODS}/web/exec/more", "create pods/exec shop web"),
        (f"GET {PODS}/web/..%2f..%2F../bank//./secrets/", "list secrets bank -"),
        ("GET /../api/v1/watch/namespaces/shop/pods/web", "watch pods shop web"),
        ("GET /api/v1/proxy/nodes/one/logs", "proxy nodes - one"),
        ("PUT /api/v1/namespaces/shop/finalize", "update namespaces/finalize shop shop"),
        ("GET /api/v1/namespaces", "list namespaces - -"),
        ("PATCH /apis/apps/v1/namespaces/shop/deployments/web/scale", "patch deployments/scale shop web"),
    ],
)
def test_a_request_is_read_as_an_api_server_reads_it(line, expected):
    found = asked(line)
    assert f"{found.verb} {found.full_resource} {found.namespace or '-'} {found.name or '-'}" == expected


def test_anything_shorter_than_a_resource_is_judged_by_its_path():
    assert asked("POST /apis/apps/v1").for_review() == {
        "nonResourceAttributes": {"verb": "post", "path": "/apis/apps/v1"}
    }
    assert asked("GET /healthz/../metrics").path == "/metrics"


@pytest.mark.parametrize(
    "url", ["*", "https://a/api", "/a%", "/a%zz", "/a%00", "/a%0d%0a", "/%ff", "/?a=%ff", "/?" + "a&" * 1001]
)
def test_a_url_that_cannot_be_read_is_refused(url):
    with pytest.raises(InvalidTarget):
        RequestTarget.parse(url)


PIECES = [
    "/",
    "/",
    "..",
    ".",
    "%2e",
    "%2F",
    "%25",
    "%3F",
    "%23",
    "?",
    "&",
    ";",
    "=",
    "+",
    "é",
    "\\",
    "api",
    "v1",
    "watch",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map(lambda pieces: "/" + "".join(pieces)))
def test_rule_19_what_is_passed_on_can_be_read_only_as_it_was_judged(url):
    target = RequestTarget.parse(url)
    sent = str(target)
    assert RequestTarget.parse(sent) == target
    steps = unquote(sent.partition("?")[0]).strip("/").split("/") if target.parts else []
    assert tuple(steps) == target.parts
    assert not {"", ".", ".."} & set(steps)
    assert not {";", "#", " "} & set(sent)


def test_rule_19_no_header_that_says_who_asks_is_passed_on():
    claims = ["Authorization", "impersonate-user", "Impersonate-Extra-Scopes", "X-Remote-Group", "X_Remote_User"]
    sent = [(name, "x") for name in (*claims, "X-Forwarded-For", "Transfer-Encoding", "Private", "Accept")]
    sent += [
        ("Connection", "close, Private"),
        ("Sec-WebSocket-Protocol", "base64url.bearer.authorization.k8s.io.eA, v5"),
    ]
    assert callers.request_headers(sent) == (("Accept", "x"), ("Sec-WebSocket-Protocol", "v5"))


def test_a_certificate_names_a_user_only_if_a_header_can():
    subject = [("organizationName", "ops"), ("commonName", "ada")]
    assert callers.impersonation(callers.from_certificate(subject)) == (
        ("Impersonate-User", "ada"),
        ("Impersonate-Group", "ops"),
    )
    for unfit in ([], [("commonName", " admin")], [*subject, ("organizationName", "system:masters ")]):
        assert callers.from_certificate(unfit) is None


@pytest.mark.parametrize(
    ("url", "name", "fields", "member"),
    [
        (f"{PODS}/db-0@edge/log", "db-0", None, "edge"),
        (f"{PODS}/ada@example.com", "ada@example.com", None, ""),
        (f"{PODS}?fieldSelector=metadata.name=db-0@edge", "db-0", "metadata.name=db-0", "edge"),
        ("/api/v1/watch/namespaces/shop/pods/a,b", "a,b", "metadata.name=a\\,b", ""),
        ("/api/v1/events?fieldSelector=involvedObject.name=db-0@edge", "", "involvedObject.name=db-0", "edge"),
        (
            "/api/v1/events?fieldSelector=involvedObject.kind=ReplicaSet,involvedObject.uid=1",
            "",
            "involvedObject.kind=ReplicaSet",
            "",
        ),
    ],
)
def test_a_member_is_named_after_an_at_sign(url, name, fields, member):
    found = named(asked(f"GET {url}"), RequestTarget.parse(url), {"edge"})
    assert (found.attributes.name, found.query.get("fieldSelector"), found.member) == (name, fields, member)


@given(st.lists(st.floats(0, 1), max_size=60))
def test_no_more_is_admitted_than_the_burst_and_the_rate_allow(pauses):
    limiter, now, admitted = RateLimiter(rate=2, burst=3), 0.0, 0
    for pause in pauses:
        now += pause
        is_admitted = limiter.admit("ada", now)
        admitted += is_admitted
        assert admitted <= 3 + 2 * now + 1e-9
        assert is_admitted or pause < 0.51
    assert limiter.admit("grace", now)


def test_answers_expire_and_make_room():
    answers = RecentAnswers(lifetime=5, size=2)
    for time, key in enumerate("abc"):
        answers.put(key, False, time)
    assert [answers.get(key, 6) for key in "abc"] == [None, None, False]
    assert [key in answers for key in "abc"] == [False, True, True]


def test_discovery_gains_what_the_host_lacks_and_nothing_twice():
    def resources(document):
        groups = [(group["metadata"]["name"], group["versions"][0]["resources"]) for group in document["items"]]
        return {name: [each["resource"] for each in served] for name, served in groups}

    stale = {"metadata": {"name": "metrics.k8s.io"}, "versions": [{"version": "v1beta1", "freshness": "Stale"}]}
    apps = {"metadata": {"name": "apps"}, "versions": [{"version": "v1", "resources": [{"resource": "deployments"}]}]}
    whole = discovery.completed(["apis"], {"kind": "APIGroupDiscoveryList", "items": [stale, apps]})
    assert resources(whole) == {"apps": ["deployments", "replicasets"], "metrics.k8s.io": ["nodes", "pods"]}
    assert "Stale" not in str(whole)
    assert resources(discovery.completed(["api"], {"kind": "APIGroupDiscoveryList", "items": []})) == {"": ["pods"]}
    assert "pods/exec" in [each["name"] for each in discovery.completed(["api", "v1"], None)["resources"]]
    for path in discovery.DOCUMENTS:
        document = discovery.completed(path, None)
        assert discovery.completed(path, document) == document
