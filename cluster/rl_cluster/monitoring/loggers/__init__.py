"""Sending a run's metrics to Weights & Biases and MLflow.

Each logger is a child process that reads `metrics.jsonl`. Training therefore never waits for a
service, and shares no threads, signals or random generators with its client.
"""
