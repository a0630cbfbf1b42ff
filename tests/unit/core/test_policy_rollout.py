from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.meta import decode
from karmadad.api.objects import Ref
from karmadad.api.override import OverridePolicy
from karmadad.core.rollout import history
from karmadad.core.rollout.policy_revisions import (
    ObjectVersion,
    RevisionTooLarge,
    SyncWave,
    name_for_secret,
    pack_revision,
    seen_mark,
    unpack_revision,
)
from karmadad.core.rollout.progress import CannotSteer, completed
from karmadad.core.rollout.revisions import Revision
from tests.harness.builders import POLICY_API, config_map, deployment, manifest

NOW = datetime(2026, 1, 1, tzinfo=UTC)
OVERRIDE = decode(manifest(POLICY_API, "OverridePolicy", "tune", "shop", spec={}), OverridePolicy)


def version(template, name="v", overrides=()):
    content = Revision(template=template, overrides=list(overrides), dependencies=[])
    return ObjectVersion(name=name, content=content, wave=SyncWave.CONFIGURATION)


def revision_of(templates):
    return {Ref.of(each): version(each, overrides=[OVERRIDE][: place % 2]) for place, each in enumerate(templates)}


def test_a_chart_of_500_objects_fits_in_a_revision_and_a_larger_one_is_refused():
    def chart(size):
        files = [config_map(f"files{n}", "shop", {"text": "x" * size}) for n in range(250)]
        return revision_of([*files, *(deployment(f"web{n}", "shop") for n in range(250))])

    assert unpack_revision(pack_revision(chart(50_000))) == chart(50_000)
    with pytest.raises(RevisionTooLarge, match="MiB of JSON, and a revision can be 16"):
        pack_revision(chart(70_000))


@given(st.binary(max_size=40), st.integers(0, 60))
def test_a_damaged_revision_or_record_reads_as_none(noise, length):
    assert unpack_revision(pack_revision(revision_of([deployment("web", "shop")]))[:length] + noise) is None
    assert history.read_record({wellknown.ROLLOUT: "[" + noise.decode("latin-1")}) is None


def test_rule_13_what_a_binding_shows_of_a_secret_does_not_depend_on_its_content():
    one, other = (manifest("v1", "Secret", "login", "shop", data={"password": each}) for each in ("YQ==", "Yg=="))
    assert (name_for_secret(one, [], []), seen_mark(one)) == (name_for_secret(other, [], []), seen_mark(other))
    in_use = [version(one, name_for_secret(one, [], []))]
    assert name_for_secret(one, [], in_use) == in_use[0].name != name_for_secret(other, [], in_use)


def test_a_deletion_is_kept_only_while_its_revision_is_in_use_and_2000_of_them_fit():
    keys = [Ref("", "ConfigMap", "shop", f"{n:x>253}") for n in range(2000)]
    record = history.with_revision(history.RolloutRecord(), "abc", 1, [], NOW)
    assert "deleted" not in history.record_annotation(record)  # as earlier releases wrote it
    for key in keys:
        record = history.with_deletion(record, key, {"1"})
    text = history.record_annotation(history.trimmed(record, 10))
    assert len(text) < 32_000 and history.read_record({wellknown.ROLLOUT: text}).entry("1").is_deleted(keys[0])

    record = history.trimmed(history.with_revision(record, "def", 1, [], NOW), 10)
    assert not any(each.is_deleted(keys[0]) for each in record.history)


@given(st.lists(st.sampled_from(["release", "complete", None, 1, 2, 5]), max_size=25), st.integers(1, 3))
def test_a_history_keeps_all_that_a_cluster_may_be_given_and_never_reuses_a_number(steps, limit):
    record, made = history.RolloutRecord(), 0
    for step in ["release", *steps]:
        if step == "release":
            record, made = history.with_revision(record, "abc", 1, [], NOW), made + 1
            record = history.with_progress(record, replace(record.progress, revisions={"canary": str(made)}))
            assert record.progress.target == str(made)
        elif step == "complete":
            record = history.with_progress(record, completed(record.progress))
        else:
            try:
                record = history.returned(record, step)
                assert not record.progress.revisions and record.restored == record.progress.good
            except CannotSteer:
                pass
        record = history.trimmed(record, limit)
        assert record.in_use.keys() == record.progress.in_use and len(record.history) <= limit + 2
        assert history.read_record({wellknown.ROLLOUT: history.record_annotation(record)}) == record
