import os
import shutil
import subprocess

import pytest
import yaml

from segb.settings import Settings
from tests.deploy.files import DEPLOY, documented, output, redis_maxmemory


def build(name, deploy=DEPLOY):
    objects = yaml.safe_load_all(output("kustomize", "build", deploy / "kubernetes" / name))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def pod_of(objects):
    return objects["Deployment", "segb"]["spec"]["template"]["spec"]


def job_of(objects):
    return objects["CronJob", "segb-retrain"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def size(quantity):
    return int(quantity.removesuffix("Gi")) * 2**30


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


def test_naming_the_bases_image_never_puts_it_on_gpu_nodes(tmp_path):
    def images(overlay):
        pod = pod_of(build(overlay, deploy))
        return {container["image"] for container in pod["initContainers"] + pod["containers"]}

    deploy = shutil.copytree(DEPLOY, tmp_path / "deploy")
    output("sh", "-c", documented("kubernetes/base && kustomize edit"), cwd=tmp_path)
    assert (images("base"), images("gpu")) == ({"registry.example/segb:0.1.0"}, {"segb-gpu:0.1.0"})
    for overlay in ("gpu", "training"):
        output("sh", "-c", documented(f"kubernetes/{overlay} && kustomize edit"), cwd=tmp_path)
    assert images("gpu") == {"registry.example/segb-gpu:0.1.0"}
    assert job_of(build("training", deploy))["containers"][0]["image"] == "registry.example/segb-train:0.1.0"
    assert {"name": "SEGB_DEVICE", "value": "cuda"} in pod_of(build("gpu", deploy))["containers"][0]["env"]


def test_the_service_and_the_trainer_get_the_admin_key():
    def secrets(pod):
        given = [variable for variable in pod["containers"][0]["env"] if "valueFrom" in variable]
        return {variable["name"]: variable["valueFrom"]["secretKeyRef"]["key"] for variable in given}

    service, trainer = secrets(pod_of(build("base"))), secrets(job_of(build("training")))
    assert trainer == {"SEGB_ADMIN_KEY": "admin-key"} and trainer.items() < service.items()
    assert all(documented(f"--from-literal={key}=") for key in service.values())


@pytest.mark.parametrize("writable", [True, False])
def test_a_pod_does_not_start_on_a_claim_that_it_cannot_write_to(writable, tmp_path):
    pod = pod_of(build("base"))
    (check,) = pod["initContainers"]
    assert {"name": "data", "mountPath": "/data"} in check["volumeMounts"]
    tmp_path.chmod(0o777 if writable else 0o555)
    user = pod["securityContext"]["runAsUser"] if os.geteuid() == 0 else None
    command = [word.replace("/data", ".") for word in check["command"]]
    checked = subprocess.run(command, cwd=tmp_path, user=user, capture_output=True, text=True)
    assert (checked.returncode == 0, "chown -R 10001:10001" not in checked.stderr) == (writable, writable)


def test_the_pod_and_the_claims_hold_a_full_redis_and_a_full_record():
    objects = build("base")
    redis = objects["StatefulSet", "segb-redis"]["spec"]
    resources = redis["template"]["spec"]["containers"][0]["resources"]
    log, data = redis["volumeClaimTemplates"][0], objects["PersistentVolumeClaim", "segb-data"]
    assert size(resources["requests"]["memory"]) > redis_maxmemory()
    assert size(resources["limits"]["memory"]) >= 2 * redis_maxmemory()
    assert size(log["spec"]["resources"]["requests"]["storage"]) > 3 * redis_maxmemory()
    assert size(data["spec"]["resources"]["requests"]["storage"]) > 3 * Settings().record_megabytes * 1e6
