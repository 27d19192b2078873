"""The RayJob of a sweep: one Kubernetes object, which carries the spec and the user's code."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from casn.errors import InputError
from cluster.bundle import SPEC_FILE, STOP_VARIABLES, Bundle, driver_arguments, job_name

SHIPPED = "/etc/casn-job"
SCRIPT = "casn-job.sh"
SHARED_MEMORY = "/dev/shm"
RETRIES = 5
HEAD_CPUS = 2
WAIT_FOR_WORKERS = 3600
"""A cloud may have to start a GPU node, which then pulls an image of several gigabytes."""
READY_SECONDS = 30
"""KubeRay watches a job only once all its pods have been ready together, so the sweep must neither
end nor ask for workers before the head's probe has passed. That takes up to 15 s."""
IDLE_SECONDS = 300
SAVING_SECONDS = 30
LINGER_SECONDS = 3600
"""The head, and with it the log, stays this long after the job's end."""
MAX_BYTES = 250_000
"""`kubectl apply` copies the manifest into an annotation, and those hold 256 KiB in all."""


@dataclass(frozen=True, kw_only=True)
class Pods:
    """The checked options, with their defaults filled in."""

    image: str
    claim: str
    mount: Path
    namespace: str | None
    secret: str | None
    workers: int
    gpus: int
    cpus: int
    memory: str
    """A Kubernetes quantity, such as 32Gi."""


def make_manifest(bundle: Bundle, out: Path, pods: Pods) -> dict[str, Any]:
    namespace = {"namespace": pods.namespace} if pods.namespace else {}
    manifest = {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        # Applying a finished job's name again would start nothing, so each submission has its own.
        "metadata": {"name": job_name(bundle.spec), **namespace},
        "spec": {
            # Kubernetes expands $(VAR) in this text, KubeRay pastes it into a bash command, and
            # Ray gives the words to another shell. So the user's text stays in the script.
            "entrypoint": f"sh {SHIPPED}/{SCRIPT}",
            # Here a lost head fails the attempt at once, and is retried. The default mode waits
            # for a new head, and gives up for good if that takes five minutes.
            "submissionMode": "SidecarMode",
            "backoffLimit": RETRIES,
            "preRunningDeadlineSeconds": WAIT_FOR_WORKERS,  # For a head that is never ready.
            "shutdownAfterJobFinishes": True,
            "ttlSecondsAfterFinished": LINGER_SECONDS,
            "rayClusterSpec": {
                "rayVersion": ray.__version__,
                "authOptions": {"mode": "token"},  # KubeRay makes the token, in a Secret.
                "enableInTreeAutoscaling": True,
                "autoscalerOptions": {"version": "v2", "idleTimeoutSeconds": IDLE_SECONDS},
                "headGroupSpec": _head(bundle, out, pods),
                "workerGroupSpecs": [_workers(pods)],
            },
        },
    }
    if len(json.dumps(manifest)) > MAX_BYTES:
        raise InputError(
            f"Your modules make the RayJob larger than {MAX_BYTES:,} bytes. "
            "Install them as a package, here and in the image."
        )
    return manifest


def _head(bundle: Bundle, out: Path, pods: Pods) -> dict[str, Any]:
    arguments = driver_arguments(f"{SHIPPED}/{SPEC_FILE}", str(out), WAIT_FOR_WORKERS, bundle.redo)
    script = f"#!/bin/sh\nsleep {READY_SECONDS}\n{shlex.join(['exec', 'casn', *arguments])}\n"
    # Annotations are mounted unchanged, and unlike a ConfigMap they go when the job is deleted.
    annotations = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    items = []
    for i, (path, content) in enumerate({SCRIPT: script.encode(), **bundle.files}.items()):
        key = f"casn/file-{i}"
        try:
            annotations[key] = content.decode()
        except UnicodeDecodeError:
            raise InputError(
                f"{path} is not UTF-8 text, so a RayJob cannot carry it. Save it as UTF-8, or "
                "install it as a package, here and in the image."
            ) from None
        items.append({"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}})
    pod = _pod(pods, "head", {"cpu": str(HEAD_CPUS)})
    pod["volumes"].append({"name": "job", "downwardAPI": {"items": items}})
    (container,) = pod["containers"]
    container["volumeMounts"].append({"name": "job", "mountPath": SHIPPED, "readOnly": True})
    container["env"] += [{"name": name, "value": value} for name, value in STOP_VARIABLES.items()]
    if bundle.secret_uri:
        # Named as well, so that a Secret without it stops the pod and not merely the mirror.
        reference = {"name": pods.secret, "key": "MLFLOW_TRACKING_URI"}
        container["env"].append(
            {"name": "MLFLOW_TRACKING_URI", "valueFrom": {"secretKeyRef": reference}}
        )
    return {
        "rayStartParams": {"num-cpus": "0", "num-gpus": "0"},  # No trial runs beside the driver.
        "template": {"metadata": {"annotations": annotations}, "spec": pod},
    }


def _workers(pods: Pods) -> dict[str, Any]:
    gpus = {"nvidia.com/gpu": str(pods.gpus)} if pods.gpus else {}
    pod = _pod(pods, "worker", {"cpu": str(pods.cpus), **gpus})
    if pods.gpus:
        pod["tolerations"] = [
            {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
        ]
    return {
        "groupName": "gpu" if pods.gpus else "cpu",
        "replicas": 0,  # The autoscaler adds them. See READY_SECONDS.
        "minReplicas": 0,
        "maxReplicas": pods.workers,
        "rayStartParams": {"num-cpus": str(pods.cpus), "num-gpus": str(pods.gpus)},
        "template": {"spec": pod},
    }


def _pod(pods: Pods, name: str, processors: dict[str, str]) -> dict[str, Any]:
    cache = pods.mount / "cache"
    caches = {"CASN_CACHE": "casn", "HF_HOME": "huggingface", "TORCH_HOME": "torch"}
    size = {**processors, "memory": pods.memory}
    container = {
        "name": name,
        "image": pods.image,
        "resources": {"requests": dict(size), "limits": dict(size)},
        "env": [
            # Kubernetes expands $(VAR) in a variable's value, and reads $$ as $.
            {"name": variable, "value": str(cache / folder).replace("$", "$$")}
            for variable, folder in caches.items()
        ],
        **({"envFrom": [{"secretRef": {"name": pods.secret}}]} if pods.secret else {}),
        "volumeMounts": [
            {"name": "shared", "mountPath": str(pods.mount)},
            {"name": "memory", "mountPath": SHARED_MEMORY},
        ],
        # On deletion KubeRay stops the job and then its pods at once, before trials could save.
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(SAVING_SECONDS)]}}},
    }
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 2 * SAVING_SECONDS,
        "containers": [container],
        "volumes": [
            {"name": "shared", "persistentVolumeClaim": {"claimName": pods.claim}},
            # Ray's object store lives here, and a container's default is 64 MB.
            {"name": "memory", "emptyDir": {"medium": "Memory", "sizeLimit": pods.memory}},
        ],
    }
