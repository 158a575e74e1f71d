"""What the operator answers: admission webhooks, probes and metrics."""
