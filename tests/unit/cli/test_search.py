"""`search` with the members' own credentials. The search cache is tested end to end."""

import json

from tests.harness.builders import deployment
from tests.harness.command_line import column, karmadad


def test_words_match_names_and_images_in_every_namespace(fleet, tmp_path):
    for member, namespace, name in (("member1", "shop", "web"), ("member2", "bank", "web"), ("member2", "bank", "db")):
        fleet[member].create_namespace(namespace)
        fleet[member].apply(deployment(name, namespace, image=f"registry.example/{namespace}-image:1"))
    config = tmp_path / "members.yaml"
    listed = [{"name": each.name, "kubeconfig": str(each.kubeconfig)} for each in fleet.members]
    config.write_text(json.dumps({"members": listed}))

    def search(*args, **more):
        return karmadad("search", *args, "--config", config, **more)

    assert column(search("deploy", "WE").stdout, "CLUSTER") == ["member2", "member1"]
    assert column(search("deploy", "bank-image").stdout, "NAME") == ["db", "web"]
    assert column(search("deploy", "bank-image", "web").stdout, "IMAGES") == ["registry.example/bank-image:1"]
    assert len(json.loads(search("deploy", "-n", "shop", "-o", "json").stdout)["items"]) == 1
    assert search("deploy", "db", "-C", "member1").stderr == "No resources found.\n"
    assert 'did you mean "deployments"' in search("deploymnts", code=1).stderr
    assert "TYPE WORD" in search("deploy/web", code=2).stderr
