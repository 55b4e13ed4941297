"""Doubts about outlines, the folder in which a reviewer checks them, and what their decisions do."""
