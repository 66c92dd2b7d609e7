"""`tensorcore.torch`, against torch's own layers on the dequantized weights."""

import copy
import gc
import io
import weakref

import pytest
from plane_oracle import UNNAMED, plane_values, random_tensor

import tensorcore as tc

torch = pytest.importorskip("torch")
tct = pytest.importorskip("tensorcore.torch")
nn, assert_close = torch.nn, torch.testing.assert_close

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rounded(weight, scheme):
    return torch.from_dlpack(tc.quantize(weight.detach(), scheme).dequantize())


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.up = nn.Embedding(50, 64), nn.Linear(64, 96)
        self.down, self.head = nn.Linear(96, 64, bias=False), nn.Linear(64, 50, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.down(self.up(self.table(tokens)).relu()))


TOKENS = torch.tensor([[3, 49, 0], [7, 7, 1]])


@pytest.mark.parametrize("scheme", [*tc.schemes(), *UNNAMED.values()], ids=lambda s: str(s)[:30])
def test_layers_take_every_scheme(scheme):
    q = random_tensor(scheme, (5, 300), 1)
    values = torch.tensor(plane_values(q), dtype=torch.float64)
    x = torch.randn(2, 3, 300)
    reach = float(values.abs().max()) * 1e-4
    assert_close(tct.Linear(q)(x).double(), x.double() @ values.T, rtol=1e-4, atol=reach)
    assert_close(tct.Embedding(q)(torch.tensor([[4, 0]])), values[None, [4, 0]].float())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("shape", [(64,), (0, 64), (3, 2, 64)])
def test_linear_and_its_gradients(dtype, shape):
    plain = nn.Linear(64, 24, dtype=dtype)
    layer = tct.quantize_(copy.deepcopy(plain), "iq4_nl")
    plain.weight.data = rounded(plain.weight, "iq4_nl").to(dtype)
    x, outer = torch.randn(shape, dtype=dtype).requires_grad_(), torch.randn(24, dtype=dtype)
    results = [
        (y := each(x), *torch.autograd.grad((y * outer).sum(), [x, each.bias]))
        for each in (layer, plain)
    ]
    tolerance = max(8 * torch.finfo(dtype).eps, 1e-5)
    assert_close(*results, rtol=tolerance, atol=tolerance)


def test_a_product_follows_the_policy():
    layer, x = tct.quantize_(nn.Linear(64, 8, bias=False), "q4_0"), torch.randn(4, 64)
    with tc.policy(precision="int8:32"):
        coarse = layer(x)
    assert_close(coarse, layer(rounded(x, "int8:32")))
    assert not torch.allclose(coarse, layer(x))


def test_quantize_plans_as_convert_does():
    model = nn.ModuleDict(
        {name: nn.Linear(64, 8) for name in ("gate", "expert", "kept", "named")}
        | {"table": nn.Embedding(9, 64), "normed": nn.Embedding(9, 64, max_norm=1)}
        | {"attention": nn.MultiheadAttention(64, 2)}
    )
    assert tct.quantize_(model, "q4_0", keep="kept.*", set={"named.*": "q5_0"}) is model
    found = {n: str(w.scheme) for n, w in model.named_parameters() if hasattr(w, "scheme")}
    assert found == {"expert.weight": "q4_0", "named.weight": "q5_0", "table.weight": "q8_0"}
    assert (type(model.expert), type(model.table)) == (tct.Linear, tct.Embedding)
    assert "scheme=q5_0" in repr(model)


def test_ties_and_values_survive_copies_and_casts():
    model = tct.quantize_(Tied(), "nvfp4")
    expected, file = model(TOKENS), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    pickled, copied = torch.load(file, weights_only=False), copy.deepcopy(model)
    assert copied.up.weight.packed.data_ptr() != model.up.weight.packed.data_ptr()
    for other in (model, pickled, copied, copy.deepcopy(model).double().float().to("cpu")):
        assert other.head.weight is other.table.weight
        assert torch.equal(other(TOKENS), expected)
    assert copied.bfloat16()(TOKENS).dtype is torch.bfloat16
    assert torch.equal(copied.up.weight.packed, model.up.weight.packed)


@pytest.mark.parametrize("scheme", ["nvfp4", "q4_k"])
def test_state_dict(scheme):
    plain = Tied()
    model = tct.quantize_(copy.deepcopy(plain), scheme)
    torch.save(model.state_dict(), file := io.BytesIO())
    file.seek(0)
    state = torch.load(file, weights_only=True)
    assert state.keys() == plain.state_dict().keys()
    assert state["up.weight"].nbytes < plain.up.weight.nbytes / 5
    for source in (state, plain.state_dict()):
        other = tct.quantize_(Tied(), scheme)
        assert not torch.equal(other(TOKENS), model(TOKENS))
        other.load_state_dict(source)
        assert torch.equal(other(TOKENS), model(TOKENS))
        with torch.device("meta"):
            empty = tct.quantize_(Tied(), scheme)
        empty.load_state_dict(source, assign=True)
        assert torch.equal(empty(TOKENS), model(TOKENS))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("outputs", [64, 96])
def test_a_float_state_dict_of_conv1d_is_transposed(outputs, assign):
    conv1d = pytest.importorskip("transformers").Conv1D
    plain, x = conv1d(outputs, 64), torch.randn(3, 64)
    layer = tct.quantize_(conv1d(outputs, 64), "q4_0")
    layer.load_state_dict(plain.state_dict(), assign=assign)
    assert_close(layer(x), x @ rounded(plain.weight.T, "q4_0").T)


def test_another_scheme_of_the_same_size_does_not_load():
    state = tct.quantize_(Tied(), "q4_0").state_dict()
    with pytest.raises(ValueError, match=r"up\.weight was not saved from a iq4_nl weight"):
        tct.quantize_(Tied(), "iq4_nl").load_state_dict(state)


def test_code_that_reads_a_weight_sees_its_values():
    plain = nn.TransformerEncoderLayer(64, 2, 96, batch_first=True).eval()
    layer, x = tct.quantize_(copy.deepcopy(plain), "q4_0"), torch.randn(2, 3, 64)
    for linear in (plain.linear1, plain.linear2):
        linear.weight.data = rounded(linear.weight, "q4_0")
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(layer(x), plain(x))
            assert_close(x @ layer.linear1.weight.T, x @ plain.linear1.weight.T)
    with pytest.raises(TypeError, match="frozen"):
        layer.linear1.weight.mul_(2)


def test_a_weight_is_freed_with_its_layer():
    layer = tct.quantize_(nn.Linear(64, 8), "q4_0")
    layer(torch.randn(64))
    packed = weakref.ref(layer.weight.packed)
    del layer
    gc.collect()
    assert packed() is None


def test_bad_input():
    model, q = Tied(), tc.quantize(tc.ones((4, 32)), "q4_0")
    model.down.weight.data[0, 0] = 1e30
    for call, error, words in [
        (lambda: tct.quantize_(model, "q4_0"), OverflowError, "down.weight"),
        (lambda: tct.quantize_(model, "q4_0", keep="nothing"), ValueError, "no tensor matches"),
        (lambda: tct.quantize_(nn.ReLU(), "q4_0"), ValueError, "no nn.Linear"),
        (lambda: tct.Linear(q.T), ValueError, "along axis 1"),
        (lambda: tct.Linear(torch.ones(4, 32)), TypeError, "tc.quantize"),
        (lambda: tct.Linear(q, torch.ones(1)), ValueError, "bias"),
        (lambda: tct.Linear(q)(torch.ones(31)), ValueError, "31"),
        (lambda: tct.Linear(q)(torch.ones(32).int()), TypeError, "int32"),
        (lambda: tct.Embedding(q)(torch.tensor([-1])), IndexError, "-1"),
        (lambda: tct.Embedding(q)(torch.tensor([4])), IndexError, "4"),
        (lambda: tct.fake_quantize(torch.ones(3).int(), "q4_0"), TypeError, "int32"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert type(model.up) is nn.Linear


@pytest.mark.parametrize("scheme", ["mxfp4", "q4_k", tc.Scheme("int4", block=16)], ids=str)
def test_fake_quantize(scheme):
    x, outer = torch.randn(256, 3).requires_grad_(), torch.randn(256, 3)
    y = tct.fake_quantize(x, scheme, 0)
    assert torch.equal(y, rounded(x.T, scheme).T)
    assert torch.equal(torch.autograd.grad(y, x, outer)[0], outer)


def test_fake_quantize_to_a_plain_format_clamps():
    x = torch.tensor([0.3, -1000.0], dtype=torch.bfloat16)
    assert_close(tct.fake_quantize(x, "e4m3fn"), torch.tensor([0.3125, -448], dtype=x.dtype))


def test_stochastic_rounding_is_unbiased_and_follows_torchs_seed():
    x = torch.tensor([6.0, 2.3]).repeat(4000, 1)
    first, second = (tct.fake_quantize(x, "mxfp4", rounding="stochastic") for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(tct.fake_quantize(x, "mxfp4", rounding="stochastic"), first)
    assert not torch.equal(first, second)
    assert abs(first[:, 1].mean() - 2.3) < 0.03


def test_compile_makes_one_graph():
    """With inductor's tracing, but without its C++ compiler, which is slow."""
    model, scheme = tct.quantize_(Tied(), "q4_0"), tc.Scheme("int8", block=16)

    def run(tokens):
        return tct.fake_quantize(tct.fake_quantize(model(tokens), "mxint8"), scheme)

    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (TOKENS, TOKENS.repeat(2, 3)):
        results = [
            (y := f(tokens), *torch.autograd.grad(y.sum(), model.up.bias)) for f in (compiled, run)
        ]
        assert_close(*results)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma3_text"])
def test_generate(kind):
    transformers = pytest.importorskip("transformers")
    sizes = dict(hidden_size=64, num_hidden_layers=2, num_attention_heads=2, vocab_size=99)
    if kind != "gpt2":
        sizes |= dict(intermediate_size=96, num_key_value_heads=2, head_dim=32)
    tokens = dict(bos_token_id=None, eos_token_id=None, pad_token_id=0)
    config = transformers.AutoConfig.for_model(kind, **sizes, **tokens, tie_word_embeddings=True)
    plain = transformers.AutoModelForCausalLM.from_config(config).eval()
    model = tct.quantize_(copy.deepcopy(plain), "q4_0")
    for name, weight in plain.named_parameters():
        if name.endswith(("wte.weight", "wpe.weight", "embed_tokens.weight")):
            weight.data = rounded(weight, "q8_0")
        elif weight.ndim == 2:
            turn = torch.t if kind == "gpt2" else torch.clone
            weight.data = turn(rounded(turn(weight), "q4_0"))
    model.tie_weights()
    assert model.lm_head.weight is model.get_input_embeddings().weight
    assert model.dtype is torch.float32
    options = dict(max_new_tokens=4, output_logits=True, return_dict_in_generate=True)
    ours, theirs = (each.generate(TOKENS + 1, **options) for each in (model, plain))
    assert_close((ours.sequences, ours.logits), (theirs.sequences, theirs.logits))
