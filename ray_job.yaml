# A study on Kubernetes, under KubeRay: a CPU head, and GPU workers that run only while there is work.
# docs/cluster.md has the steps. This file has not been launched.
#
# Edit the command, the image, the volume's claim and the most workers.

apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: curriculum-search
spec:
  entrypoint: >-
    curriculum-search run multi30k --out /shared/studies/multi30k --set search.gpus_per_trial=1
  shutdownAfterJobFinishes: true  # or the cluster would stay
  backoffLimit: 3  # each new cluster resumes the study
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 600}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # it trains nothing
      template:
        spec:
          securityContext: &group {fsGroup: 1000}  # so that the image's user can write the volume
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: YOUR-CLAIM}  # ReadWriteMany
          containers:
            - name: ray-head
              image: &image YOUR-REGISTRY/curriculum-search  # built from ./Dockerfile
              volumeMounts: &mounts [{name: shared, mountPath: /shared}]
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *group
            volumes: *volumes
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: ray-worker
                image: *image
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
