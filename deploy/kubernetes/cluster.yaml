# The server and its workers, for KubeRay 1.8. Set the image below, and make the Secret headwater-storage, with
# STORAGE (s3://bucket/prefix), AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL and AWS_REGION.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: headwater}
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}  # KubeRay makes the Secret, and gives it to all containers but the server's
  upgradeStrategy: {type: Recreate}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    securityContext: &confined {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", include-dashboard: "false", disable-usage-stats: "true"}
    template:
      spec:
        securityContext: &user
          runAsNonRoot: true
          runAsUser: 10001
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        shareProcessNamespace: true  # the raylet knows its drivers by their process IDs
        terminationGracePeriodSeconds: 120
        containers:
          - name: ray  # KubeRay starts Ray in the first
            image: &image headwater:cluster
            securityContext: *confined
            resources: {requests: {cpu: 500m, memory: 2Gi}, limits: {memory: 2Gi}}
            # KubeRay's own probes need ray[default].
            readinessProbe: {tcpSocket: {port: 6379}}
            livenessProbe: {tcpSocket: {port: 6379}, failureThreshold: 12}
            # Ray stays until the server has let go of its folder, so that the pipelines can save.
            lifecycle: {preStop: {exec: {command: [flock, --shared, /mnt/server/lock, "true"]}}}
            volumeMounts:
              - &sockets {name: ray-logs, mountPath: /tmp/ray}
              - &objects {name: shared-mem, mountPath: /dev/shm}
              - {name: state, mountPath: /mnt, readOnly: true}
          - name: server  # its pipelines are Ray drivers, which need a raylet beside them
            image: *image
            args: [serve, --state=/state/server, --host=0.0.0.0, --plain, "--cluster=127.0.0.1:6379", --storage=$(STORAGE)]
            envFrom: &storage [{secretRef: {name: headwater-storage}}]
            env:
              - {name: RAY_AUTH_MODE, value: token}
              - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: headwater, key: auth_token}}}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            securityContext: *confined
            resources: {requests: {cpu: 1, memory: 4Gi}, limits: {memory: 4Gi}}
            startupProbe: {httpGet: &health {path: /health, port: 8470}, failureThreshold: 60}
            readinessProbe: {httpGet: *health, timeoutSeconds: 5}
            livenessProbe: {httpGet: *health, timeoutSeconds: 5, failureThreshold: 12}
            volumeMounts: [*sockets, *objects, {name: state, mountPath: /state}]
        volumes:
          - {name: ray-logs, emptyDir: {}}  # KubeRay mounts the volume of this name in the autoscaler
          - {name: shared-mem, emptyDir: {medium: Memory}}
          - {name: state, persistentVolumeClaim: {claimName: headwater-state}}
  workerGroupSpecs:
    - groupName: workers
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {node-manager-port: "6380", disable-usage-stats: "true"}
      template:
        spec:
          securityContext: *user
          automountServiceAccountToken: false
          containers:
            - name: ray
              image: *image
              envFrom: *storage
              securityContext: *confined
              resources: {requests: {cpu: 2, memory: 6Gi}, limits: {memory: 6Gi}}  # a worker for each CPU
              readinessProbe: {tcpSocket: {port: 6380}}
              livenessProbe: {tcpSocket: {port: 6380}, failureThreshold: 12}
