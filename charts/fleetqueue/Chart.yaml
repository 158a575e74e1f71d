apiVersion: v2
name: fleetqueue
description: A multi-cluster batch queue that serves Kueue's API. One chart for managers and workers.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [batch, queue, multi-cluster, kueue]
