"""Describes the hardware: boards, kernel sets and the wire protocol."""
