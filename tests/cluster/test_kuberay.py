"""kuberay.yaml, against the schemas of Kubernetes and KubeRay and in Ray's own autoscaler."""

import gzip

import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.utils import ResourceRequestUtil

from tests.cluster.recording import CLUSTER_DIRECTORY, get_image_environment, get_image_instructions
from tests.logs import get_public_path


@pytest.fixture
def manifests():
    documents = yaml.safe_load_all((CLUSTER_DIRECTORY / "kuberay.yaml").read_text())
    return {document["kind"]: document for document in documents}


def forbid_unknown_fields(schema):
    """Apply the API server's strict field validation to a structural schema."""
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        schema.setdefault("additionalProperties", False)
    for child in [*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(child, dict):
            forbid_unknown_fields(child)


@pytest.fixture(scope="module")
def validator():
    path = get_public_path("schemas/ray.io_rayclusters.yaml.gz")
    if not path.exists():
        pytest.skip(f"{path} does not exist")
    definition = yaml.load(gzip.decompress(path.read_bytes()), yaml.CSafeLoader)
    [version] = [version for version in definition["spec"]["versions"] if version["name"] == "v1"]
    schema = version["schema"]["openAPIV3Schema"]
    forbid_unknown_fields(schema)
    return jsonschema.Draft4Validator(schema)


def test_ray_cluster_matches_schema(validator, manifests):
    assert manifests["RayCluster"]["apiVersion"] == "ray.io/v1"
    validator.validate(manifests["RayCluster"])


@pytest.mark.parametrize("fields", [{"maxReplica": 8}, {"maxReplicas": "8"}])
def test_schema_rejects_invalid_field(validator, manifests, fields):
    manifests["RayCluster"]["spec"]["workerGroupSpecs"][0] |= fields
    assert not validator.is_valid(manifests["RayCluster"])


def test_pods_and_policy_match_kubernetes_schemas(manifests):
    spec = manifests.pop("RayCluster")["spec"]
    templates = [group["template"] for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | template for template in templates]
    for manifest in [*manifests.values(), *pods]:
        kubernetes_validate.validate(manifest, "1.37", strict=True)
    assert (spec["rayVersion"], spec["authOptions"]) == (ray.__version__, {"mode": "token"})
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"


def test_autoscaler_launches_gpu_workers_from_zero(manifests):
    manifests["RayCluster"]["metadata"]["namespace"] = "default"
    config = AutoscalingConfig(_derive_autoscaling_config_from_ray_cr(manifests["RayCluster"]))
    actor_requests = [ResourceRequestUtil.make({"CPU": 1, "GPU": 1})] * 20
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs=config.get_node_type_configs(),
        max_num_nodes=config.get_max_num_nodes(),
        resource_requests=ResourceRequestUtil.group_by_count(actor_requests),
    )
    launches = ResourceDemandScheduler().schedule(request).to_launch
    assert [(launch.instance_type, launch.count) for launch in launches] == [("gpu", 8)]


def test_image_exposes_no_gpu_by_default():
    assert get_image_environment().get("NVIDIA_VISIBLE_DEVICES", "void") == "void"


def test_run_volume_is_in_image_home(manifests):
    pod = manifests["RayCluster"]["spec"]["headGroupSpec"]["template"]["spec"]
    [mount] = pod["containers"][0]["volumeMounts"]
    [volume] = pod["volumes"]
    assert mount == {"name": volume["name"], "mountPath": f"{get_image_environment()['HOME']}/raykt-runs"}
    assert volume["persistentVolumeClaim"]["claimName"] == manifests["PersistentVolumeClaim"]["metadata"]["name"]
    assert (str(pod["securityContext"]["fsGroup"]),) == get_image_instructions("USER")[-1]
