"""Rewards over HTTP. docs/reference/service.md describes the routes."""
