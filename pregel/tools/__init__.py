"""What users ask about costs: fit, explain, compare and their plots."""
