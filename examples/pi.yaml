# A Job that computes something. It needs real nodes: `fleetqueue sandbox up --nodes real`.
apiVersion: batch/v1
kind: Job
metadata:
  name: pi
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: pi
          image: busybox:1.37
          command:
            - sh
            - -ec
            - |
              for digits in 10 20 30 40 50; do
                sleep 1
                echo "scale=$digits + 5; pi = 4 * a(1); scale=$digits; pi / 1" | bc -l
              done
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {nvidia.com/gpu: "1"}
