"""Runs the stages from a checkpoint to an export: import, lower, quantise, plan and generate."""

from edgellm.exporter.pipeline import Source, export, open_source, plan

__all__ = ["Source", "export", "open_source", "plan"]
