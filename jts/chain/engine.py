"""The interface of `jts.chain` for the other packages of jts. It is not public API."""

from jts.chain._chain import TRANSITION_COUNTS, Chain, build_chain
from jts.chain._inputs import MaskCompactor, as_array, as_labels, check_label_count, read_mask
from jts.chain._kernels import (
    compute_filtered,
    compute_marginals,
    compute_path_score,
    decode_best,
    draw_key_bits,
    sample_labels,
    wrap_key_bits,
)
from jts.chain._log_space import compute_log_increments
from jts.chain._log_space import normalize as normalize_log_weights
from jts.chain._packing import (
    PackedRows,
    arrange_in_lanes,
    concatenate_ranges,
    group_by_length,
    pack_sequences,
    round_up_chain_length,
    split_sequences,
    unpack_sequences,
)
from jts.chain._paths import compute_step_scores, find_best_path
from jts.chain._posterior import (
    compute_log_partition,
    compute_log_prob,
    compute_partial_log_prob,
    summarize_posterior,
)
from jts.chain._scaled import MAX_INLINE_LABELS
from jts.chain._sums import map_steps, sum_outer_products
from jts.chain._windows import (
    MIN_WINDOWED_LENGTH,
    decode_window,
    run_in_windows,
    smooth_window,
    sum_window,
)
