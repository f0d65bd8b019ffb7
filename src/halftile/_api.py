"""What `halftile` exports. Importing this loads the library."""

from halftile.arrays import bfloat16 as bfloat16
from halftile.config import config_context as config_context
from halftile.config import get_config as get_config
from halftile.config import set_config as set_config
from halftile.cpu import machine as machine
from halftile.gemm.convert import to_bfloat16 as to_bfloat16
from halftile.gemm.linear import gated_linear as gated_linear
from halftile.gemm.linear import linear as linear
from halftile.gemm.matmul import matmul as matmul
from halftile.gemm.packed import PackedWeight as PackedWeight
from halftile.gemm.packed import pack as pack
from halftile.profiling import profile as profile
from halftile.search.index import Index as Index
from halftile.search.knn import knn as knn
from halftile.search.pairwise import pairwise_distances as pairwise_distances
