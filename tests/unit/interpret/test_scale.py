import pytest

from karmadad.interpret.hooks import InterpreterError, Replicas
from karmadad.interpret.scale import ScaleSource, scale_paths

TARGET = ("example.io/v1", "Pool")


def paths(path):
    versions = [{"name": "v1", "subresources": {"scale": {"specReplicasPath": path}}}, {"name": "v2"}]
    return scale_paths({"spec": {"group": "example.io", "names": {"kind": "Pool"}, "versions": versions}})


@pytest.fixture
def hooks():
    source = ScaleSource()
    source.replace({}, paths(".spec.pool.size"))
    assert source.interpreter_for("example.io/v2", "Pool") is None
    return source.interpreter_for(*TARGET)


def test_the_count_is_read_and_revised_at_the_path(hooks):
    pool = {"spec": {"pool": {"size": 5}}}
    assert hooks.replicas(pool) == Replicas(5)
    assert hooks.revise_replicas(pool, 0) == {"spec": {"pool": {"size": 0}}}
    assert pool == {"spec": {"pool": {"size": 5}}}


def test_an_absent_count_stays_absent(hooks):
    assert hooks.replicas({"spec": {}}) == Replicas(0)
    assert hooks.revise_replicas({"spec": {}}, 0) == {"spec": {}}


@pytest.mark.parametrize("size", ["3", -1, True, 1.5])
def test_anything_but_a_count_is_an_error(hooks, size):
    with pytest.raises(InterpreterError, match=r"spec\.pool\.size"):
        hooks.replicas({"spec": {"pool": {"size": size}}})


def test_only_a_changed_path_affects_the_kind():
    source = ScaleSource()
    assert source.replace({}, paths(".spec.a")) == {TARGET}
    assert source.replace(paths(".spec.a"), paths(".spec.a")) == set()
    assert source.replace(paths(".spec.a"), paths(".spec.b")) == {TARGET}
    assert source.replace(paths(".spec.b"), {}) == {TARGET}
    assert source.interpreter_for(*TARGET) is None
