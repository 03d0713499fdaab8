"""Serialization of models and graphs, without pickle. docs/storage.md describes the format."""

from .archive import load, save

__all__ = ["load", "save"]
