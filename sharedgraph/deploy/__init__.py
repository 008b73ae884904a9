"""Runs on Celery workers, and OpenTelemetry spans. `docs/deployment.md` gives the design."""
