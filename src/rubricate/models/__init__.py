"""Judge models, in process and served, behind one small protocol."""
