import pytest
import yaml

from tests.deploy.files import DEPLOY, output


def build(name):
    objects = yaml.safe_load_all(output("kustomize", "build", DEPLOY / "kubernetes" / name))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_every_part_of_the_service_refers_to_one_that_exists(overlay):
    objects = build(overlay) | build("training")
    pod = objects["Deployment", "segb"]["spec"]["template"]
    job = objects["CronJob", "segb-retrain"]["spec"]["jobTemplate"]["spec"]["template"]
    redis = objects["StatefulSet", "segb-redis"]["spec"]["template"]
    selectors = [
        objects["Service", "segb"]["spec"]["selector"],
        objects["PodDisruptionBudget", "segb"]["spec"]["selector"]["matchLabels"],
        objects["NetworkPolicy", "segb-redis"]["spec"]["ingress"][0]["from"][0]["podSelector"]["matchLabels"],
    ]
    assert all(selector.items() <= pod["metadata"]["labels"].items() for selector in selectors)
    scaling = objects["HorizontalPodAutoscaler", "segb"]["spec"]
    assert (scaling["scaleTargetRef"]["kind"], scaling["scaleTargetRef"]["name"]) in objects
    assert ("ConfigMap", redis["spec"]["volumes"][0]["configMap"]["name"]) in objects
    for spec in (pod["spec"], job["spec"]):
        assert ("PersistentVolumeClaim", spec["volumes"][0]["persistentVolumeClaim"]["claimName"]) in objects
        assert spec["enableServiceLinks"] is False

    (container,) = pod["spec"]["containers"]
    probes = {container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")}
    assert probes == {"/readyz", "/healthz"}
    on_gpu = ("nvidia.com/gpu" in container["resources"]["limits"], "gpu" in container["image"])
    assert on_gpu == (overlay == "gpu",) * 2


def test_a_rolling_update_needs_no_spare_gpu_and_leaves_a_replica_serving():
    objects = build("gpu")
    update = objects["Deployment", "segb"]["spec"]["strategy"]["rollingUpdate"]
    assert update["maxSurge"] == 0
    assert 0 < update["maxUnavailable"] < objects["HorizontalPodAutoscaler", "segb"]["spec"]["minReplicas"]
