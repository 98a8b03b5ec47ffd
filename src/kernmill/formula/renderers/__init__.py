"""From micro-operations to source text. Each language is a table of spellings and one walk."""
