"""The figures that `tensorcore compare` reports."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorcore._cli import plot
from tensorcore._models import chunks
from tensorcore._models.commands import DEFAULT_FORMATS

WEIGHTS = np.random.default_rng(0).standard_normal((37, 75)).astype(np.float32)


def figures(cli, values, formats, *options):
    np.save("x.npy", values)
    return cli.compare("x.npy", "--formats", formats, *options)["formats"]


@pytest.mark.parametrize("chunk", [16, 200, 1 << 18])
@pytest.mark.parametrize(
    ("name", "bits"),
    [("bfloat16", 16), ("float8_e4m3fn", 8), ("float6_e3m2fn", 6), ("float4_e2m1fn", 4)],
)
def test_figures_agree_with_ml_dtypes_at_any_chunk_size(cli, monkeypatch, name, bits, chunk):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", chunk)
    rounded = WEIGHTS.astype(getattr(ml_dtypes, name)).astype(np.float64)
    errors = rounded - WEIGHTS
    row = figures(cli, WEIGHTS, name)[name]
    assert row["bytes"] == -(-WEIGHTS.size * bits // 8)
    norms = np.linalg.norm(errors) / np.linalg.norm(WEIGHTS.astype(np.float64))
    assert row["relative_error"] == pytest.approx(norms, rel=1e-12)
    assert row["max_error"] == abs(errors).max()
    assert row["zeroed"] == (rounded == 0).mean()
    assert row["values_per_second"] > 0


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("shape", [(), (0, 3), (1000,), (7, 11, 13), (2, 3, 100), (300, 1)])
def test_chunks_cover_each_value_once(monkeypatch, shape, axis):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 40)
    visits = np.zeros(shape)
    for key in chunks.chunk_keys(shape, axis):
        assert visits[key].size <= 40
        assert not shape or shape[axis] > 40 or visits[key].shape[axis] == shape[axis]
        visits[key] += 1
    assert (visits == 1).all()


def test_no_tensor_hides_the_rest_by_its_size_or_magnitude(cli):
    huge = np.full((300, 300), 2.0**20, np.float32)
    np.savez("x.npz", exact=huge, rounded=np.full((2, 2), 1 + 2**-9), zeros=np.zeros((2, 2)))
    row = cli.compare("x.npz", "--formats", "bf16")["formats"]["bfloat16"]
    assert row["relative_error"] == pytest.approx(1 / 513 / 2**0.5)
    assert row["bytes"] == 2 * (huge.size + 8)


@pytest.mark.parametrize(
    ("name", "fits", "overflows"),
    [
        ("float8_e4m3fn", [464, -464], [464.01, -470]),
        ("float16", [65519, 1], [65520, -1e9]),
        ("float4_e2m1fn", [6.99, -6.5], [7, -100]),
        ("int4", [7.49, -8.5], [7.5, -8.51]),
        ("uint8", [-0.5, 255.4], [-0.6, 255.5]),
    ],
)
@pytest.mark.parametrize("mode", ["native", "saturate"])
def test_overflow_starts_where_rounding_leaves_the_range(cli, name, fits, overflows, mode):
    assert figures(cli, np.array(fits, float), name, "--overflow", mode)[name]["overflowed"] == 0
    row = figures(cli, np.array(fits + overflows), name, "--overflow", mode)[name]
    assert row["overflowed"] == 0.5


def test_an_error_that_is_not_finite_is_null(cli):
    row = figures(cli, [1.0, 1000.0], "e4m3fn")["float8_e4m3fn"]
    assert (row["relative_error"], row["max_error"], row["unbeaten"]) == (None, None, False)
    assert "--overflow saturate" in cli.output("compare", "x.npy")
    row = figures(cli, [1.0, 1000.0], "e4m3fn", "--overflow", "saturate")["float8_e4m3fn"]
    assert row["max_error"] == 552


def test_integer_formats_round_to_nearest_unless_told(cli):
    assert figures(cli, [1.75], "int8")["int8"]["max_error"] == 0.25
    assert figures(cli, [1.75], "int8", "--rounding", "toward-zero")["int8"]["max_error"] == 0.75


@pytest.mark.parametrize("scale", [1e-320, 1e-200, 1e200, 1.7e308])
def test_squares_neither_overflow_nor_vanish(cli, scale):
    row = figures(cli, np.full(100, scale), "float32", "--overflow", "saturate")["float32"]
    assert row["relative_error"] == pytest.approx(1)
    assert row["max_error"] == scale


def test_nan_and_infinity_are_counted_and_spoil_nothing(cli):
    np.save("clean.npy", values := WEIGHTS.ravel()[:256])
    np.save("dirty.npy", np.append(values, np.float32([np.nan, np.inf, -np.inf])))
    clean, dirty = cli.compare("clean.npy"), cli.compare("dirty.npy")
    assert (dirty["nan"], dirty["infinite"]) == (1, 2)
    for name, row in clean["formats"].items():
        for key in ("relative_error", "max_error", "overflowed", "zeroed"):
            assert dirty["formats"][name][key] == pytest.approx(row[key])
    assert "1 NaN and 2 infinite" in cli.output("compare", "dirty.npy")


@pytest.mark.parametrize("values", [np.zeros((0, 3)), np.zeros(5), np.full(3, np.nan)])
def test_nothing_to_lose_is_no_error(cli, values):
    np.save("x.npy", values)
    assert {row["relative_error"] for row in cli.compare("x.npy")["formats"].values()} == {0}
    cli.output("compare", "x.npy", "--plot", "x.png")


def test_a_single_value(cli):
    np.save("x.npy", np.float64(2.25))
    row = cli.compare("x.npy")["formats"]["float4_e2m1fn"]
    assert (row["bytes"], row["max_error"]) == (1, 0.25)


def test_marks_the_formats_that_no_smaller_one_beats(cli):
    rows = figures(cli, WEIGHTS, "bf16,f16,e5m2,e2m3,fp4")
    unbeaten = [name for name, row in rows.items() if row["unbeaten"]]
    assert unbeaten == ["float16", "float6_e2m3fn", "float4_e2m1fn"]
    lines = cli.output("compare", "x.npy", "--formats", "bf16,f16").splitlines()
    assert [line[:10] for line in lines if "float16" in line] == ["* float16 ", "  bfloat16"]


def test_stars_follow_the_figures_that_are_shown(cli):
    """nvfp4's tensor scale makes it four bytes larger, which the table does not show."""
    rows = figures(cli, np.tile(WEIGHTS[:, :64], (20, 1)), "nvfp4,int4:32:f16")
    assert rows["nvfp4"]["bytes"] == rows["int4:32:f16"]["bytes"] + 4
    assert [name for name, row in rows.items() if row["unbeaten"]] == ["nvfp4"]


def test_a_format_that_convert_refuses_has_no_star(cli):
    rows = figures(cli, WEIGHTS / 50, "int4,mxfp4")
    assert (rows["int4"]["unbeaten"], rows["mxfp4"]["unbeaten"]) == (False, True)
    assert rows["int4"]["refused"] in cli.refusal("convert", "x.npy", "out", "--to", "int4")
    assert "\n! int4 " in cli.output("compare", "x.npy", "--formats", "int4")


def test_values_that_a_scheme_cannot_hold_count_as_overflow(cli):
    rows = figures(cli, np.float32([[1, -1e9], [-2, 3]] * 8), "int4:2:f16,uint4:2:f16,int4:2:bf16")
    assert [row["overflowed"] for row in rows.values()] == [0.25, 0.5, 0]


def test_formats_as_people_type_them(cli):
    np.save("x.npy", WEIGHTS)
    report = cli.compare("x.npy", "--formats", "FP4, half,", "torch.bfloat16", "--formats", "f16")
    assert list(report["formats"]) == ["float4_e2m1fn", "float16", "bfloat16"]
    assert {"int3", "float8_e8m0fnu"} < set(cli.compare("x.npy", "--formats", "all")["formats"])


@pytest.mark.parametrize(
    ("formats", "cause"),
    [("fp8", "ambiguous"), ("bflaot16", "bfloat16"), ("c64", "complex64"), (",", "no format")],
)
def test_bad_formats(cli, formats, cause):
    assert cause in cli.refusal("compare", "--formats", formats)


def test_choosing_tensors(cli):
    save_file({"a.weight": WEIGHTS, "b.weight": WEIGHTS, "b[0]": WEIGHTS[0]}, "m.safetensors")
    assert cli.compare("m.safetensors", "--tensor", "*.weight")["tensors"] == 2
    assert cli.compare("m.safetensors", "--tensor", "b[0]")["values"] == 75
    assert cli.compare("m.safetensors", "--tensor", "a*", "--tensor", "b*")["tensors"] == 3
    assert cli.compare("m.safetensors", "--exclude", "a*", "--exclude", "b[0]")["tensors"] == 1
    assert "'*weight*'" in cli.refusal("compare", "m.safetensors", "--tensor", "weight")
    assert "a.weight" in cli.refusal("compare", "m.safetensors", "--tensor", "a.wieght")


def test_the_sample_is_seeded_and_its_table_fits_a_terminal(cli):
    first, second = (cli.compare("--formats", "bf16")["formats"]["bfloat16"] for _ in range(2))
    assert first["relative_error"] == second["relative_error"] == pytest.approx(0.00166, rel=0.02)
    assert max(map(len, cli.output("compare").splitlines())) <= 80


def test_names_stay_text(cli):
    name = "[bold]$\\frac{$:smile:\x1b[2J"
    save_file({name: WEIGHTS, "ids\n\x07": np.arange(3)}, "[red].safetensors")
    out = cli.output("compare", "[red].safetensors", "--plot", "plot.svg")
    assert "[red].safetensors: [bold]$\\frac{$:smile:\\x1b[2J" in out
    assert "Skipped 1 integer tensor: ids\\n\\x07" in out
    assert "no\\x1b\\nfile" in cli.refusal("compare", "no\x1b\nfile")


def test_plot(cli, tmp_path):
    np.save("x.npy", WEIGHTS)
    cli.compare("x.npy", "--plot", "OUT.PNG")
    assert (tmp_path / "OUT.PNG").read_bytes().startswith(b"\x89PNG")
    assert "No such folder" in cli.refusal("compare", "x.npy", "--plot", "missing/out.png")
    assert "use .png" in cli.refusal("compare", "x.npy", "--plot", "x.npy")


@pytest.mark.parametrize("formats", [DEFAULT_FORMATS, ["all"]], ids=["default", "all"])
def test_the_plot_is_readable(cli, monkeypatch, formats):
    figures, figure_of = [], plot.figure_of
    monkeypatch.setattr(plot, "figure_of", lambda *a: figures.append(figure_of(*a)) or figures[0])
    np.save("x.npy", (WEIGHTS / 50).astype(ml_dtypes.bfloat16).astype(np.float32))
    rows = cli.compare("x.npy", "--plot", "x.png", "--formats", *formats)["formats"]
    (axes,) = figures[0].axes
    (left, right), (low, high) = axes.get_xlim(), axes.get_ylim()
    assert right - left < 16 and high / low < 5000
    labels = {label.get_text(): label.get_window_extent() for label in axes.texts}
    labels.pop("", None)
    markers = np.concatenate([axes.transData.transform(line.get_xydata()) for line in axes.lines])
    for box in labels.values():
        assert box.count_overlaps(list(labels.values())) == 1
        assert not box.count_contains(markers)
    listed = figures[0].get_supxlabel()
    assert all(name in labels or name in listed for name in rows)
    assert "nvfp4" in labels and "bfloat16 (exact)" in listed.replace("\n", " ")


@pytest.mark.parametrize(
    ("folder", "file", "title"),
    [
        ("hub/models--org--tiny/snapshots/93efa2f0", "", "org/tiny"),
        ("hub/models--org--tiny/snapshots/93efa2f0", "model.safetensors", "org/tiny"),
        ("tiny", "model.safetensors", "tiny"),
    ],
)
def test_the_title_is_the_name_of_the_model(cli, tmp_path, folder, file, title):
    (tmp_path / folder).mkdir(parents=True)
    save_file({"a": WEIGHTS, "b": WEIGHTS}, f"{folder}/model.safetensors")
    assert cli.output("compare", f"{folder}/{file}", "--formats", "f16").startswith(f"{title}\n")
