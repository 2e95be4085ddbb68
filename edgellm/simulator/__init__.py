"""Runs a graph on the host: exactly, with a device's bits, or in float32."""

from edgellm.simulator.exact import ExactPass, Logits, Simulator, Tokens, state_after_prefix

__all__ = ["ExactPass", "Logits", "Simulator", "Tokens", "state_after_prefix"]
