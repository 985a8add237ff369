# Lag counts Kafka records, and ours hold up to 64 kB of posts each. Pods beyond CLAIMWATCH_PARTITIONS would be idle.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: claimwatch
spec:
  secretTargetRef:
    - { parameter: username, name: claimwatch-workers, key: CLAIMWATCH_KAFKA_USER }
    - { parameter: password, name: claimwatch-workers, key: CLAIMWATCH_KAFKA_PASSWORD }
    - { parameter: ca, name: claimwatch-ca, key: ca.crt }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: claimwatch-agents
spec:
  scaleTargetRef: { name: claimwatch-agents }
  minReplicaCount: 1
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: # each change rebalances the group and empties caches
        scaleUp: { stabilizationWindowSeconds: 60 }
        scaleDown: { stabilizationWindowSeconds: 600 }
  triggers:
    # For a --topic of yours, add a trigger with that topic and the group claimwatch.intake.
    - type: kafka
      authenticationRef: { name: claimwatch }
      metadata:
        bootstrapServersFromEnv: CLAIMWATCH_KAFKA
        tls: enable
        sasl: scram_sha512
        version: 2.8.0 # Kafka 4 refuses the oldest protocols, which are the default
        consumerGroup: claimwatch.resolve
        topic: claimwatch.posts
        offsetResetPolicy: earliest
        lagThreshold: "1000"
    - type: kafka
      authenticationRef: { name: claimwatch }
      metadata:
        bootstrapServersFromEnv: CLAIMWATCH_KAFKA
        tls: enable
        sasl: scram_sha512
        version: 2.8.0 # Kafka 4 refuses the oldest protocols, which are the default
        consumerGroup: claimwatch.assemble
        topic: claimwatch.threads
        offsetResetPolicy: earliest
        lagThreshold: "1000"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: claimwatch-scorer
spec:
  scaleTargetRef: { name: claimwatch-scorer }
  minReplicaCount: 1
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: # each change rebalances the group and empties caches
        scaleUp: { stabilizationWindowSeconds: 60 }
        scaleDown: { stabilizationWindowSeconds: 600 }
  triggers:
    - type: kafka
      authenticationRef: { name: claimwatch }
      metadata:
        bootstrapServersFromEnv: CLAIMWATCH_KAFKA
        tls: enable
        sasl: scram_sha512
        version: 2.8.0 # Kafka 4 refuses the oldest protocols, which are the default
        consumerGroup: claimwatch.scorer
        topic: claimwatch.snapshots
        offsetResetPolicy: earliest
        lagThreshold: "1000"
