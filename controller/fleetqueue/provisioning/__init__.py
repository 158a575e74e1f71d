"""The admission check that asks an autoscaler for a job's nodes, through a ProvisioningRequest.

`check` decides the check's state on a Workload, and `requests` which requests should exist.
"""
