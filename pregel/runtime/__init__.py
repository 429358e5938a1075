"""Starts workers and moves their messages. The only package that imports Ray."""
