"""Every kernel of a search, each kind of metric, and rows of each codec family."""

import tensorcore as tc


def calls(device):
    def rows(count, dtype="float32"):
        return tc.ones((count, 4), dtype, device=device)

    tc.knn(rows(33), rows(1024, "float6_e3m2fn"), 1, "correlation")
    tc.knn(rows(33), rows(1024), 1, tc.Metric("inner_product", precision="tf32"))
    by_column = tc.ones((4, 1024), device=device).T
    tc.pairwise_distance(rows(33), by_column, tc.Metric("cosine", allow_tf32=True))
    tc.knn(by_column[:2], by_column, 1, "hellinger")
    tc.FlatIndex(rows(1024), "cosine").range_search(rows(33), -1)
    tc.FlatIndex(rows(9, "int4"), "l1").range_search(rows(1), 1)
    tc.knn(rows(1), rows(9, "bfloat16"), 1)
    tc.FlatIndex(rows(9), "cosine").search(rows(1), 1, among=[2])
    tc.knn(rows(1, "uint1"), rows(9, "uint1"), 1, "jaccard")
    tc.pairwise_distance(rows(1, "int4"), rows(1, "e4m3fn"), "linf")
    tc.pairwise_distance(rows(1, "float64"), rows(1), "jensen_shannon")
    tc.pairwise_distance(rows(1), rows(1), tc.Metric("lp", p=0.7))
    tc.pairwise_distance(rows(1), rows(1), "inner_product")
    for name in ("l2", "canberra", "bray_curtis", "kl_divergence"):
        tc.pairwise_distance(rows(1, "float64"), rows(1, "float64"), name)
