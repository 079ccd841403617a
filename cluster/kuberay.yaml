# For KubeRay 1.6 or later, and GPU nodes with NVIDIA's device plugin and driver 580 or later. Fill in the image.
#   kubectl apply -f cluster/kuberay.yaml
#   export RAY_AUTH_TOKEN=$(kubectl get secret raykt -o jsonpath='{.data.auth_token}' | base64 -d)
#   kubectl port-forward service/raykt-head-svc 8265    # for raykt submit
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: raykt
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}  # it runs the driver, and no trial
    template:
      spec:
        securityContext: {fsGroup: 1000}  # makes the volume writable for the image's user
        containers:
          - name: ray-head
            image: REGISTRY/raykt:0.1.0
            resources:
              limits: {cpu: "2", memory: 16Gi}
            volumeMounts:
              - {name: runs, mountPath: /home/ray/raykt-runs}
        volumes:
          - name: runs
            persistentVolumeClaim: {claimName: raykt-runs}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: REGISTRY/raykt:0.1.0
              resources:
                # One actor takes one core and the whole GPU, and runs many trials on CUDA streams.
                # This fits what Kubernetes can allocate on a node with 4 vCPUs and 16 GiB, such as g6.xlarge.
                limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
# Run directories outlive the head's pod.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: raykt-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
# Only the cluster's own pods and the operator reach Ray's ports. A port-forward is not subject to this policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: raykt
spec:
  podSelector:
    matchLabels: {ray.io/cluster: raykt}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: raykt}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: kuberay-operator}
