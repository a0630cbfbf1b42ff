"""Lays out an application as a drawing: its policy, its templates, the members' copies, and the overrides on those."""

from collections.abc import Sequence
from typing import NamedTuple

from karmadad.query.applications import PolicyName
from karmadad.query.copies import OverrideUse
from karmadad.query.health import BoundObject, ClusterShare, Grade, grade_of, shares_of
from karmadad.server.ui.visit import link

MOST = 12  # boxes in a column; the tables below the drawing have the rest
WIDTH, HEIGHT = 212, 54
_ACROSS, _DOWN, _TOP = 92, 14, 34  # the space between columns, between boxes, and for the headings


class Box(NamedTuple):
    """One node of the drawing."""

    key: str
    name: str
    detail: str
    grade: Grade | None = None
    url: str = ""
    x: int = 0
    y: int = 0


class Line(NamedTuple):
    """One edge of the drawing."""

    path: str
    style: str
    ends: tuple[str, str]  # the keys of its boxes


class Drawing(NamedTuple):
    """Everything in place, for an SVG."""

    width: int
    height: int
    headings: list[tuple[int, str]]
    boxes: list[Box]
    lines: list[Line]
    is_partial: bool


def draw(
    policy: PolicyName | None, objects: Sequence[BoundObject], uses: Sequence[OverrideUse], links_members: bool
) -> Drawing:
    shares = sorted(shares_of(objects).items(), key=lambda each: -each[1].grade)
    columns = {
        "Policy": [_policy_box(policy)] if policy else [],
        "Templates": [_template_box(policy, each) for each in objects[: MOST + 1]],
        "Copies": [_member_box(name, share, links_members) for name, share in shares[: MOST + 1]],
        "Overrides": [_override_box(name, uses) for name in dict.fromkeys(use.policy for use in uses)],
    }
    is_partial = any(len(boxes) > MOST for boxes in columns.values())
    columns = {heading: boxes[:MOST] for heading, boxes in columns.items() if boxes}
    rows = max(map(len, columns.values()), default=0)
    placed = {
        box.key: box._replace(
            x=column * (WIDTH + _ACROSS) + 1, y=_TOP + (2 * row + rows - len(boxes)) * (HEIGHT + _DOWN) // 2
        )
        for column, boxes in enumerate(columns.values())
        for row, box in enumerate(boxes)
    }
    edges = {(f"member {use.cluster}", use.policy): "override" for use in uses}
    for each in objects[:MOST]:
        key, is_held = str(each.binding.spec.resource.ref), each.binding.spec.placement is not None
        edges["policy", key] = "plain" if is_held else "needed"
        edges |= {(key, f"member {copy.cluster}"): grade_of(copy.state).name.lower() for copy in each.state.copies}
    return Drawing(
        width=len(columns) * (WIDTH + _ACROSS) - _ACROSS + 2,
        height=_TOP + rows * (HEIGHT + _DOWN) - _DOWN + 2,
        headings=[(column * (WIDTH + _ACROSS) + 1, heading) for column, heading in enumerate(columns)],
        boxes=list(placed.values()),
        lines=[_line(placed[a], placed[b], style) for (a, b), style in edges.items() if a in placed and b in placed],
        is_partial=is_partial,
    )


def _policy_box(policy: PolicyName) -> Box:
    return Box("policy", policy.name, "PropagationPolicy" if policy.namespace else "ClusterPropagationPolicy")


def _template_box(policy: PolicyName | None, template: BoundObject) -> Box:
    spec = template.binding.spec
    remark = " · dependency" if spec.placement is None and policy else " · unplaced" if template.is_unplaced else ""
    url = link("/application/placement", policy=policy, object=spec.resource.ref)
    return Box(str(spec.resource.ref), spec.resource.name, spec.resource.kind + remark, template.grade, url)


def _member_box(name: str, share: ClusterShare, is_linked: bool) -> Box:
    ready = "?" if share.ready is None else share.ready
    amount = f"{ready}/{share.desired} ready" if share.desired else f"{share.objects} object{'s' * (share.objects > 1)}"
    url = link("/member", name=name) if is_linked else ""
    return Box(f"member {name}", name, f"{share.worst.state} · {amount}", share.grade, url)


def _override_box(policy: str, uses: Sequence[OverrideUse]) -> Box:
    changed = dict.fromkeys(use.ref.name for use in uses if use.policy == policy)
    return Box(policy, policy.partition(" ")[2].rpartition("/")[2], f"changes {', '.join(changed)}")


def _line(left: Box, right: Box, style: str) -> Line:
    x1, y1, x2, y2 = left.x + WIDTH, left.y + HEIGHT // 2, right.x, right.y + HEIGHT // 2
    middle = (x1 + x2) // 2
    return Line(f"M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}", style, (left.key, right.key))
