"""The parts of audit.py: base functions, their disguises, and a judge that stands outside."""
