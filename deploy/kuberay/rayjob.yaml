# Trains one run on Kubernetes, with KubeRay 1.5.1 or later:
#
#     kubectl apply -f deploy/kuberay/rayjob.yaml
#
# First build deploy/Dockerfile and push it, put its name and your bucket in here, and make a
# secret named rl-repr-store that holds the store's variables, such as AWS_ACCESS_KEY_ID.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rl-repr
spec:
  entrypoint: >-
    rl-repr train psrl --env Pong --preset scale --collectors 8 --nodes 3
    --out s3://my-bucket/runs/pong --resume
  # Each retry has a new cluster, on which the same command continues the run.
  backoffLimit: 20
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        disable-usage-stats: "true"
      template:
        spec:
          # The run is saved and uploaded before Ray is stopped.
          terminationGracePeriodSeconds: 180
          securityContext:
            runAsUser: 1000
          containers:
            - name: ray-head
              image: rl-repr
              envFrom:
                - secretRef:
                    name: rl-repr-store
              lifecycle:
                preStop:
                  exec:
                    command: [rl-repr, stop, "s3://my-bucket/runs/pong"]
              resources:
                limits:
                  cpu: 4
                  memory: 24Gi
                  nvidia.com/gpu: 1
    workerGroupSpecs:
      - groupName: collectors
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext:
              runAsUser: 1000
            containers:
              - name: ray-worker
                image: rl-repr
                resources:
                  limits:
                    cpu: 4
                    memory: 8Gi
