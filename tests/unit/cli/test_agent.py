import pytest

from tests.harness.command_line import karmadad

MEMBERS = "members: [{name: edge1, kubeconfig: edge1.kubeconfig}]"


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        (MEMBERS, "host is missing"),
        ("host: {kubeconfig: host.kubeconfig}", "must list the members"),
        (f"host: {{embedded: {{stateDir: state}}}}\n{MEMBERS}", "an agent needs the host's kubeconfig"),
    ],
)
def test_a_config_that_is_not_an_agents_is_refused_in_one_line(tmp_path, config, complaint):
    path = tmp_path / "agent.yaml"
    path.write_text(config)

    (line,) = karmadad("agent", "--config", path, code=1).stderr.splitlines()

    assert str(path) in line and complaint in line
