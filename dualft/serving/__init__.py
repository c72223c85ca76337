"""The HTTP server for the pipelines.

This file imports nothing, so that `dualft serve` can bind its port before it imports torch and FastAPI.
"""
