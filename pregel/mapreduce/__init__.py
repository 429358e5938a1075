"""Grouped joins and matrix products, planned by replication rate and reducer size."""

from pregel.mapreduce.explanation import explain_join, explain_matmul, explain_similarity_join
from pregel.mapreduce.joins import JoinJob, join, two_hop_paths
from pregel.mapreduce.products import MatmulJob, matmul
from pregel.mapreduce.results import Pairs, Product, Rows
from pregel.mapreduce.similarity import SimilarityJob, similarity_join

__all__ = [
    "JoinJob",
    "MatmulJob",
    "Pairs",
    "Product",
    "Rows",
    "SimilarityJob",
    "explain_join",
    "explain_matmul",
    "explain_similarity_join",
    "join",
    "matmul",
    "similarity_join",
    "two_hop_paths",
]
