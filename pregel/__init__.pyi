from . import generate as generate
from . import mapreduce as mapreduce
from .algorithms.aggregate_messages import aggregate_messages as aggregate_messages
from .algorithms.betweenness import betweenness_centrality as betweenness_centrality
from .algorithms.components import connected_components as connected_components
from .algorithms.cores import core_number as core_number
from .algorithms.degrees import degrees as degrees
from .algorithms.label_propagation import label_propagation as label_propagation
from .algorithms.landmarks import landmark_distances as landmark_distances
from .algorithms.leiden.algorithm import leiden as leiden
from .algorithms.leiden.modularity import modularity as modularity
from .algorithms.pagerank import pagerank as pagerank
from .algorithms.paths import bfs as bfs
from .algorithms.paths import find_path as find_path
from .algorithms.paths import shortest_paths as shortest_paths
from .algorithms.personalized_pagerank.algorithm import (
    personalized_pagerank as personalized_pagerank,
)
from .algorithms.random_walks import random_walks as random_walks
from .algorithms.spectral.eigenvector import eigenvector_centrality as eigenvector_centrality
from .algorithms.spectral.hits import hits as hits
from .algorithms.spectral.katz import katz_centrality as katz_centrality
from .algorithms.strong_components.algorithm import (
    strongly_connected_components as strongly_connected_components,
)
from .algorithms.triangles.aggregation import aggregate_triangles as aggregate_triangles
from .algorithms.triangles.counting import clustering as clustering
from .algorithms.triangles.counting import triangles as triangles
from .driver.report import Report as Report
from .errors import CheckpointError as CheckpointError
from .errors import ClusterError as ClusterError
from .errors import ConvergenceError as ConvergenceError
from .errors import InputError as InputError
from .errors import MemoryLimitError as MemoryLimitError
from .errors import OutputError as OutputError
from .errors import PregelError as PregelError
from .errors import ProgramError as ProgramError
from .graph import Graph as Graph
from .loading import load as load
from .operators import partition as partition
from .planning.profile import Profile as Profile
from .program import Program as Program
from .program import Vertex as Vertex
from .result import Result as Result
from .runtime.ray.session import shutdown as shutdown
from .tools.comparison import compare as compare
from .tools.explanation import explain as explain
from .tools.fitting import fit as fit
from .tools.plots import plot_comparison as plot_comparison
from .tools.plots import plot_explanation as plot_explanation
from .tools.plots import plot_fit as plot_fit
from .tools.plots import plot_report as plot_report
