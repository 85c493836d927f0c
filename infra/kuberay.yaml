# This needs KubeRay 1.6 or later, PostgreSQL, an S3 bucket, the image prowl:gpu and a secret. See docs/cluster.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: prowl-workspace
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: prowl
  annotations:
    ray.io/overwrite-container-cmd: "true"
spec:
  rayVersion: "2.61.0"
  # KubeRay makes a token, and gives it to every Ray container, including the workers' init container.
  authOptions: {mode: token}
  # There is no autoscaler, because a run refuses a cluster that is too small when it starts.
  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0"}
    template:
      spec:
        hostname: prowl-head  # `prowl gc` tells a workspace from a copy of it by its host and path
        securityContext: {runAsNonRoot: true, fsGroup: 1001}
        containers:
          - name: head
            image: prowl:gpu
            command: [bash, -c]
            # The pod ends when either does. Dagster and the console stay on its loopback.
            args: ["ulimit -n 65536; $KUBERAY_GEN_RAY_START_CMD & sh /opt/prowl/infra/head.sh & wait -n"]
            env:
              # One runner is enough. PPO's imagines thousands of worlds at once, and with value gradients the learners imagine.
              - name: PROWL_SETTINGS
                value: >-
                  --preset gpu ray.address=auto store.url=s3://prowl store.endpoint=http://s3:8333
                  registry.url=postgresql://prowl@postgres/prowl
                  agents.runners=1 agents.learners=7 agents.gpus_per_runner=1 agents.gpus_per_learner=1
                  world.workers=32
            envFrom:
              - secretRef: {name: prowl-storage}
            resources:
              requests: {cpu: 8, memory: 32Gi}
              limits: {memory: 32Gi}
            volumeMounts:
              - {name: workspace, mountPath: /workspace}
        volumes:
          - name: workspace
            persistentVolumeClaim: {claimName: prowl-workspace}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: prowl:gpu
              command: [bash, -c]
              args: ["ulimit -n 65536; $KUBERAY_GEN_RAY_START_CMD"]
              resources:
                limits: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
