"""Rewards over HTTP. docs/service.md describes the routes."""
