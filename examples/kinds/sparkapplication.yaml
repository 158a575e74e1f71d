# List sparkoperator.k8s.io/sparkapplication in integrations.frameworks first. It runs on the
# cluster that it is submitted to.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: pi
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  type: Scala
  mode: cluster
  sparkVersion: 4.0.0
  image: spark:4.0.0
  mainClass: org.apache.spark.examples.SparkPi
  mainApplicationFile: local:///opt/spark/examples/jars/spark-examples.jar
  driver:
    cores: 1
    memory: 512m
    serviceAccount: spark-operator-spark
  executor:
    instances: 2
    memory: 512m
    template:
      spec:
        containers:
          - name: spark-kubernetes-executor
            resources:
              limits: {nvidia.com/gpu: "1"}
