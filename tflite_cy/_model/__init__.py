"""`Model`: where its bytes come from, and what it calls its inputs, outputs and classes."""
