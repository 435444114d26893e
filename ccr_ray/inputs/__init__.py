"""From any DATA and any concept list to embedded, split rows of one encoder."""
