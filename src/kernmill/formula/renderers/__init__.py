"""Renders micro-operations as source text. Each language is a table of spellings and a `Walk`."""
