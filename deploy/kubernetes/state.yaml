# The server's folder. SQLite needs a block device, not NFS. Deleting this claim deletes the data.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: headwater-state}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
