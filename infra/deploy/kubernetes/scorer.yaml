apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimwatch-scorer
spec:
  selector:
    matchLabels: &labels { app.kubernetes.io/name: claimwatch, app.kubernetes.io/component: scorer }
  template:
    metadata:
      labels: *labels
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9100" }
    spec:
      containers:
        - name: scorer
          image: claimwatch
          args: [scorer, --host, 0.0.0.0, --port, "9100", --log, json]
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
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi } # with the CUDA image, add nvidia.com/gpu: 1
