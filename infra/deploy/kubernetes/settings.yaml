apiVersion: v1
kind: ConfigMap
metadata:
  name: claimwatch
data:
  CLAIMWATCH_KAFKA: kafka.example.com:9093
  CLAIMWATCH_KAFKA_CA: /etc/claimwatch/ca.crt
  CLAIMWATCH_PARTITIONS: "12"
  CLAIMWATCH_REPLICATION: "3"
  PGSSLMODE: verify-full
  PGSSLROOTCERT: /etc/claimwatch/ca.crt
  OMP_NUM_THREADS: "1" # torch sees the node's cores, not the pod's share
