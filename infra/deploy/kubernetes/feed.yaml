apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimwatch-feed
spec:
  replicas: 1
  strategy: { type: Recreate } # one reader per stream; the next resumes from its cursor
  selector:
    matchLabels: &labels { app.kubernetes.io/name: claimwatch, app.kubernetes.io/component: feed }
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: feed
          image: claimwatch
          args: [feed, bluesky, --host, 0.0.0.0, --port, "9100", --log, json]
          envFrom:
            - configMapRef: { name: claimwatch }
            - secretRef: { name: claimwatch-workers }
          ports:
            - { name: metrics, containerPort: 9100 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 10
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
