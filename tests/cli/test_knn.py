"""`tensorcore compare --knn`."""

import ml_dtypes
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import tensorcore as tc

ROWS = (np.random.default_rng(0).standard_normal((150, 64)) + 0.5).astype(np.float32)


def nearest(queries, rows, k, metric):
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    if metric == "inner_product":
        distances = -queries @ rows.T
    elif metric == "lp:3":
        distances = cdist(queries, rows, "minkowski", p=3)
    else:
        distances = cdist(queries, rows, {"l2": "euclidean"}.get(metric, metric))
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1, kind="stable")[:, :k]


def recall(rows, rounded, k, metric="l2"):
    pairs = zip(nearest(rows, rows, k, metric), nearest(rows, rounded, k, metric), strict=True)
    return np.mean([len(set(true) & set(found)) / k for true, found in pairs])


def report(cli, rows, *options):
    np.save("x.npy", rows)
    return cli.compare("x.npy", *options)


@pytest.mark.parametrize("k", [1, 10])
@pytest.mark.parametrize("metric", ["l2", "cosine", "inner_product", "lp:3"])
def test_recall_agrees_with_scipy(cli, metric, k):
    found = report(cli, ROWS, "--formats", "f32,fp4,nvfp4", "--knn", k, "--metric", metric)
    assert found["knn"] == {"k": k, "metric": metric, "queries": 150, "rows": 150, "rescore": 4 * k}
    for name, rounded in [
        ("float32", ROWS),
        ("float4_e2m1fn", ROWS.astype(ml_dtypes.float4_e2m1fn)),
        ("nvfp4", tc.quantize(ROWS, "nvfp4").dequantize("float64").numpy()),
    ]:
        row = found["formats"][name]
        assert row["recall"] == pytest.approx(recall(ROWS, rounded, k, metric))
        assert (row["recall"] == 1) == (name == "float32")
        assert row["queries_per_second"] > 0


@pytest.mark.parametrize("rescore", [5, 30, 1000])
def test_real_queries_and_rescoring(cli, rescore):
    queries = np.random.default_rng(1).standard_normal((40, 64))
    np.savez("asked.npz", queries=queries, labels=np.arange(40))
    options = ("--knn", 5, "--queries", "asked.npz", "--rescore", rescore, "--formats", "sign")
    found = report(cli, ROWS, *options)
    assert (found["knn"]["queries"], found["knn"]["rescore"]) == (40, min(rescore, 150))
    exact = cdist(queries, ROWS)
    listed = cdist(queries, tc.quantize(ROWS, "sign").dequantize().numpy()).argsort()[:, :rescore]
    rescored = np.take_along_axis(listed, np.take_along_axis(exact, listed, 1).argsort(), 1)
    for key, nearest in (("recall", listed), ("rescored_recall", rescored)):
        hits = nearest[:, :5, None] == exact.argsort()[:, None, :5]
        assert found["formats"]["sign"][key] == pytest.approx(hits.sum() / 200)
    assert "those in asked.npz" in " ".join(cli.output("compare", "x.npy", *options).split())


@pytest.mark.parametrize(
    ("queries", "cause"),
    [(ROWS[:, :5], "with 64 columns"), (ROWS[:0], "(0, 64)"), (ROWS * np.inf, "NaN or infinity")],
)
def test_bad_queries(cli, queries, cause):
    np.save("x.npy", ROWS)
    np.save("asked.npy", queries)
    assert cause in cli.refusal("compare", "x.npy", "--knn", 1, "--queries", "asked.npy")


def test_queries_are_a_seeded_sample(cli):
    first, second = (
        report(cli, ROWS, "--formats", "fp4", "--knn", 5, "--queries", 20) for _ in "12"
    )
    assert first["knn"]["queries"] == 20
    recalls = {found["formats"]["float4_e2m1fn"]["recall"] for found in (first, second)}
    assert len(recalls) == 1
    assert 0.4 < recalls.pop() < 1


def test_duplicate_rows_cost_no_recall(cli):
    found = report(cli, np.repeat(ROWS[:20], 8, axis=0), "--formats", "fp4", "--knn", 3)
    assert found["formats"]["float4_e2m1fn"]["recall"] == 1


def test_rows_that_are_not_finite_are_left_out(cli):
    spoilt = np.concatenate([ROWS[:3], ROWS])
    spoilt[:3, 7] = np.nan, np.inf, -np.inf
    found = report(cli, spoilt, "--formats", "fp4", "--knn", 5)
    assert found["knn"]["rows"] == 150
    expected = recall(ROWS, ROWS.astype(ml_dtypes.float4_e2m1fn), 5)
    assert found["formats"]["float4_e2m1fn"]["recall"] == pytest.approx(expected)
    assert "leaves out 3 rows with NaN" in cli.output("compare", "x.npy", "--knn", 5)


def test_undefined_distances_earn_no_recall(cli):
    rows = np.concatenate([np.zeros_like(ROWS), ROWS / 100])
    found = report(cli, rows, "--formats", "f32,int4", "--knn", 5, "--metric", "cosine")["formats"]
    assert (found["float32"]["recall"], found["float32"]["unbeaten"]) == (1, True)
    assert (found["int4"]["recall"], found["int4"]["unbeaten"]) == (0, False)


def test_a_quantized_matrix_is_chosen_by_name(cli):
    tc.save("x.safetensors", {"a": ROWS[:9], "b": tc.quantize(ROWS, "mxfp4"), "c": ROWS[0]})
    assert "--tensor. Largest first: b, a" in cli.refusal("compare", "x.safetensors", "--knn", 3)
    found = cli.compare("x.safetensors", "--tensor", "b", "--knn", 3, "--formats", "bf16")
    assert found["formats"]["bfloat16"]["recall"] == 1


def test_the_table_fits_and_marks_by_recall(cli):
    np.save("x.npy", ROWS)
    lines = cli.output("compare", "x.npy", "--knn", 149).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[3].split()[-3:] == ["recall", "rescored", "queries/s"]
    # Every other row is a neighbour, so the smallest format is as good as any.
    assert {line.split()[1] for line in lines if line[:1] == "*"} == {"sign", "No"}
    assert "149 nearest rows by l2" in " ".join(lines)
    assert "150 of the 150 rows, left as float32" in " ".join(lines)


def test_without_knn_there_are_no_search_figures(cli):
    found = report(cli, ROWS, "--formats", "bf16")
    assert "knn" not in found
    assert "recall" not in found["formats"]["bfloat16"]


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (ROWS[0], "--knn 3", "needs a matrix, a row for each item, but x has shape (64,)"),
        (ROWS.reshape(5, 30, 64), "--knn 3", "has shape (5, 30, 64)"),
        (ROWS[:0], "--knn 3", "nothing to search"),
        (ROWS[:, :0], "--knn 3", "nothing to search"),
        (ROWS, "--knn 150", "there are only 150"),
        (ROWS * np.nan, "--knn 1", "there are only 0 finite"),
        (ROWS * 0, "--knn 1 --metric cosine", "every cosine distance"),
        (ROWS, "--knn 0", "--knn: '0' is not a whole number of at least 1"),
        (ROWS, "--knn -1", "--knn: '-1' is not"),
        (ROWS, "--knn 2.5", "--knn: '2.5' is not"),
        (ROWS, "--knn 1 --queries 0", "--queries: '0' is not"),
        (ROWS, "--knn 1 --metric cosin", "unknown metric 'cosin'"),
        (ROWS, "--knn 1 --metric lp", "as in lp:3"),
        (ROWS, "--knn 1 --metric lp:0", "p must be above 0"),
        (ROWS, "--knn 1 --metric l2:3", "l2 cannot use p"),
        (ROWS, "--knn 1 --queries absent.npy", "absent.npy"),
        (ROWS, "--knn 3 --rescore 2", "at least --knn 3"),
        (ROWS, "--rescore 2", "go with --knn"),
        (ROWS, "--metric cosine", "go with --knn"),
    ],
)
def test_bad_input_names_its_cause(cli, rows, options, cause):
    np.save("x.npy", rows)
    assert cause in cli.refusal("compare", "x.npy", *options.split())
