import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.core.overrides.image import Image

PIN = "sha256:" + "a" * 64
OTHER_PIN = "sha256:" + "b" * 64


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("nginx", ("", "nginx", "", "")),
        ("library/nginx:1.2", ("", "library/nginx", "1.2", "")),
        ("localhost:5000", ("", "localhost", "5000", "")),
        ("localhost/a", ("localhost", "a", "", "")),
        ("host:5000/a/b:v1", ("host:5000", "a/b", "v1", "")),
        ("[::1]:5000/a", ("[::1]:5000", "a", "", "")),
        (f"a.io/b:1@{PIN}", ("a.io", "b", "1", PIN)),
    ],
)
def test_parsing(text, parts):
    assert Image.parse(text) == parts


@pytest.mark.parametrize(
    "text", ["", "Nginx", "a:", "a@", "a@sha256:abc", "a//b", "/a", "a.io/", "a b", "a\n", "a" * 256]
)
def test_what_is_not_an_image(text):
    assert Image.parse(text) is None


@pytest.mark.parametrize(
    ("text", "component", "operator", "value", "expected"),
    [
        ("nginx", "Registry", "add", "a.io", "a.io/nginx"),
        ("a.io/nginx", "Registry", "add", ":5000", "a.io:5000/nginx"),
        ("a.io/nginx:1", "Registry", "remove", "", "nginx:1"),
        ("a.io/nginx:1", "Repository", "replace", "x/y", "a.io/x/y:1"),
        ("nginx:1", "Tag", "add", "-alpine", "nginx:1-alpine"),
        ("nginx:1", "Tag", "replace", PIN, f"nginx@{PIN}"),
        ("nginx:1", "Tag", "replace", "not a tag", "nginx:1"),
        (f"nginx@{PIN}", "Tag", "remove", "", "nginx"),
        (f"nginx:1@{PIN}", "Registry", "replace", "a.io", f"a.io/nginx:1@{PIN}"),
        (f"nginx:1@{PIN}", "Tag", "remove", "", f"nginx@{PIN}"),
        (f"nginx:1@{PIN}", "Tag", "replace", "1", f"nginx:1@{PIN}"),
        (f"nginx:1@{PIN}", "Tag", "replace", "2", "nginx:2"),
        (f"nginx:1@{PIN}", "Tag", "replace", OTHER_PIN, f"nginx@{OTHER_PIN}"),
    ],
)
def test_overriding(text, component, operator, value, expected):
    assert str(Image.parse(text).overridden(component, operator, value)) == expected


@given(st.lists(st.sampled_from([*"aaa0A.-_/:@[]é\n", "localhost", "a.io/", PIN]), max_size=8).map("".join) | st.text())
def test_any_text_is_refused_or_printed_back_unchanged(text):
    image = Image.parse(text)
    assert image is None or str(image) == text


@given(
    st.builds(
        Image,
        st.from_regex(r"|localhost|[a-z]{1,5}(\.[a-z]{1,5}|:[0-9]{1,4})", fullmatch=True),
        st.from_regex(r"[a-z0-9]{1,5}(/[a-z0-9]{1,5}([._-][a-z]{1,3})?){0,2}", fullmatch=True),
        st.from_regex(r"|[A-Za-z0-9_][a-z0-9_.-]{0,9}", fullmatch=True),
        st.sampled_from(["", PIN]),
    )
)
def test_any_image_is_read_back_as_its_components(image):
    assert Image.parse(str(image)) == image
