# A job within nlp's own quota of A100s, so it may preempt a team that has borrowed them.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: nlp
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {gpu: a100}
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {nvidia.com/gpu: "8"}
