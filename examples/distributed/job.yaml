# Two pods count the primes below STEPS * 1000. At each step, rank 0 sends half of a range to rank 1,
# counts the other half, and adds the answer. On SIGTERM it writes a checkpoint, so after a preemption
# the job goes on from there. Apply worker.yaml to the workers first.
apiVersion: batch/v1
kind: Job
metadata:
  name: distributed
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    spec:
      subdomain: distributed
      restartPolicy: Never
      volumes:
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
      containers:
        - name: count
          image: busybox:1.37
          env:
            - {name: STEPS, value: "40"}
          resources:
            limits: {nvidia.com/gpu: "4"}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
          command:
            - sh
            - -c
            - |
              cat >/tmp/count <<'END'
              #!/bin/sh
              read -r first last
              [ "$first" = done ] && exec touch /tmp/done
              seq "$first" "$last" | factor | awk 'NF == 2 {n++} END {print n + 0}'
              END
              chmod +x /tmp/count

              if [ "$JOB_COMPLETION_INDEX" = 1 ]; then
                trap 'exit 143' TERM
                nc -ll -p 7000 -e /tmp/count &
                echo "rank 1 listens at $(hostname -f)"
                until [ -e /tmp/done ]; do sleep 0.2; done
                exit 0
              fi

              checkpoint=/checkpoints/distributed
              step=0 primes=0
              if [ -e $checkpoint ]; then
                read -r step primes <$checkpoint
                echo "resuming after step $step"
              fi
              # Any code but 0, or the Job would count this rank as done.
              trap 'echo $step $primes >$checkpoint.new; mv $checkpoint.new $checkpoint
                    echo "checkpoint after step $step"; exit 143' TERM
              ask() { echo "$@" | timeout 5 nc distributed-1.distributed 7000 2>/dev/null; }

              while [ $step -lt "$STEPS" ]; do
                from=$((step * 1000))
                theirs=$(ask $((from + 500)) $((from + 999)))
                if [ -n "$theirs" ]; then
                  ours=$(echo $from $((from + 499)) | /tmp/count)
                  step=$((step + 1)) primes=$((primes + ours + theirs))
                  echo "step $step: $primes primes"
                fi
                sleep 0.5
              done
              echo "$primes primes below $((STEPS * 1000))"
              until ask done; do sleep 0.5; done
              rm -f $checkpoint
