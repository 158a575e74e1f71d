# Whole GPUs and MIG partitions share one quota, `gpu.memory`, such as 320Gi for four 80 GB GPUs.
resources:
  deviceClassMappings:
    - name: gpu.memory
      deviceClassNames: [gpu.nvidia.com, mig.nvidia.com]
      sources:
        - counter:
            name: memory
            driver: gpu.nvidia.com
            deviceSelector:
              cel: {expression: "device.driver == 'gpu.nvidia.com'"}
