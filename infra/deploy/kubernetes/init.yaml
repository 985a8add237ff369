# The only pod with an administrator's credentials. Workers that start before it has finished exit, and are restarted.
apiVersion: batch/v1
kind: Job
metadata:
  name: claimwatch-init
spec:
  ttlSecondsAfterFinished: 600 # so that the next apply runs it again
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: init
          image: claimwatch
          args: [init, --schema, claimwatch, --workers, claimwatch_workers, --analysts, claimwatch_analysts, --kafka-user, claimwatch]
          envFrom:
            - configMapRef: { name: claimwatch }
            - secretRef: { name: claimwatch-admin }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
