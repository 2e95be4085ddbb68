"""The examples that the demo is trained on. A model wrote them all: they are model-labelled."""
