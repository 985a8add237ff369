apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimwatch-agents
spec:
  selector:
    matchLabels: &labels { app.kubernetes.io/name: claimwatch, app.kubernetes.io/component: agents }
  template:
    metadata:
      labels: *labels
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9100" }
    spec:
      containers:
        - name: agents
          image: claimwatch
          args: [agents, --host, 0.0.0.0, --port, "9100", --log, json]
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
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
