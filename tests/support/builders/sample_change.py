"""A realistic pull request, for tests and for the screenshots in the docs."""

import json

from tests.support.builders.plan_builder import build_changes, build_resource_change
from tests.support.builders.view_builder import build_open_view

RULES = {
    "roles": {"platform": ["reviewer", "second", "maintainer"]},
    "approvals": [{"name": "production", "targets": ["prod/**"], "count": 2, "roles": ["platform"]}],
}
UPSTREAMS = {"prod/api": ["prod/db", "prod/iam"], "prod/jobs": ["prod/db"], "prod/web": ["prod/db"]}


def _build_iam_policy(*actions):
    statement = {"Effect": "Allow", "Action": actions, "Resource": "arn:aws:s3:::orders/*"}
    return {"id": "api", "policy": json.dumps({"Version": "2012-10-17", "Statement": [statement]})}


def build_database_plan(size="db.r6g.large"):
    before = {"id": "db-7XK2", "storage_encrypted": False, "instance_class": "db.t4g.medium"}
    after = {"storage_encrypted": True, "instance_class": size}
    change_fields = {"replace_paths": [["storage_encrypted"]], "after_unknown": {"id": True}}
    return build_changes(
        build_resource_change("delete create", before, after, address="aws_db_instance.orders", **change_fields)
    )


def build_service_plan(name):
    before, after = ({"id": name, "task_definition": f"{name}:{revision}"} for revision in (41, 42))
    return build_changes(build_resource_change("update", before, after, address="aws_ecs_service.this"))


def build_sample_plans():
    policy = _build_iam_policy("s3:GetObject"), _build_iam_policy("s3:GetObject", "s3:PutObject")
    return {
        "prod/db": build_database_plan(),
        "prod/iam": build_changes(build_resource_change("update", *policy, address="aws_iam_policy.api")),
        **{f"prod/{name}": build_service_plan(name) for name in ("api", "jobs", "web")},
    }


def build_sample_view(overrides=None, **options):
    """Return the sample's view, with the change sets in `overrides`. A value of None removes that root."""
    change_sets = {
        name: change_set
        for name, change_set in {**build_sample_plans(), **(overrides or {})}.items()
        if change_set is not None
    }
    return build_open_view(change_sets, UPSTREAMS, **{"rules": RULES, **options})
