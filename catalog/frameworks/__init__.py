"""Thin adapters: each finds a recipe for a framework's kernel, and applies it."""
