"""Public manifests come up unedited."""

import pytest
from kit import build
from kit.driver import Driver, manifest


def test_online_boutique(fresh, corpus):
    summary = fresh.json("up", corpus / "online-boutique")
    assert (summary["warnings"], summary["policies"], len(fresh.pods())) == ([], 13, 12)
    assert fresh.probe("deploy/frontend", "svc/cartservice", 7070, http={})["status"] == 200
    assert fresh.probe("deploy/frontend", "svc/redis-cart", 6379)["reason"] == "POLICY_DENIED"


@pytest.mark.parametrize("share", range(5))
def test_every_netpol_analyzer_case_comes_up(machine, corpus, share):
    cases = sorted(path for path in (corpus / "netpol-analyzer").iterdir() if path.is_dir())
    assert len(cases) == 25
    for case in cases[share::5]:
        with Driver() as lab:
            summary = lab.json("up", case)
            assert summary["ready"] == summary["pods"] > 0, (case.name, summary["warnings"])


def test_the_examples_from_the_kubernetes_website(fresh, corpus):
    summary = fresh.json("up", corpus / "kubernetes-website")
    assert summary["ready"] == summary["pods"] > 5


@pytest.mark.parametrize("mode", ["ebpf", "nftables", "iptables"])
def test_online_boutiques_services_answer_by_name_from_the_pods_that_may_call_them(fresh, corpus, mode):
    fresh.run("up", corpus / "online-boutique", "-", stdin=manifest(build.topology(services=mode, hosts=build.HOSTS)))
    calls = [
        (pod["metadata"]["name"], variable["value"])
        for pod in fresh.pods()
        for variable in pod["spec"]["containers"][0].get("env", ())
        if variable["name"].endswith("_ADDR") and "shoppingassistant" not in variable["value"]
    ]
    assert len(calls) == 16
    for pod, place in calls:
        assert fresh.curl(pod, place)["pod"].startswith(place.partition(":")[0])
    assert fresh.probe("host/web", "svc/frontend-external", 80, http={})["status"] == 200
    assert fresh.probe("deploy/adservice", "svc/paymentservice", 50051)["reason"] == "POLICY_DENIED"
