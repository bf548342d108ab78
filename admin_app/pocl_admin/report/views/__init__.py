"""What the report and the dashboard both show of a task."""
