"""An organisation's admin app: it relays calls, keeps artifacts and time, and has a dashboard."""
