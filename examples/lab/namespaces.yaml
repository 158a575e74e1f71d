# One namespace for each team, on every cluster.
apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: v1
kind: Namespace
metadata: {name: nlp}
---
apiVersion: v1
kind: Namespace
metadata: {name: speech}
