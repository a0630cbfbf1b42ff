import pytest

from karmadad.core.gates import Gates, InvalidGate, parse_gates


def test_a_flag_turns_gates_off():
    settings = parse_gates("Failover=false, PropagateDeps=True,WorkloadAffinity=0,MultiClusterService=false,")
    assert Gates.of(settings) == Gates(failover=False, workload_affinity=False, multi_cluster_service=False)
    assert parse_gates("") == {}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("failover=false", 'did you mean "Failover"'),
        ("Zzz=true", "choose from Failover, GracefulEviction"),
        ("Failover", "write Failover=true or Failover=false"),
        ("CustomizedClusterResourceModeling=true", "can only be false"),
    ],
)
def test_bad_flags(flag, message):
    with pytest.raises(InvalidGate, match=message):
        parse_gates(flag)
