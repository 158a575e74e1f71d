# For the manager and every worker. In the chart's values, this goes under `config`.
resources:
  deviceClassMappings:
    - name: nvidia.com/gpu
      deviceClassNames: [gpu.nvidia.com]
