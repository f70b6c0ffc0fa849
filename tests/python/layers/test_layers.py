"""The parallel layers and the ops beneath them. It is one file, so that they share one job."""

import copy
import functools
import os
import pickle

import pytest
import symheap
import torch
import torch.distributed as dist
from layer_reference import (
    ACTIVATIONS,
    WHOLE,
    Dense,
    Part,
    assert_near,
    check_function,
    check_module,
    leaf,
    lopsided,
    random,
)
from ranks import on_ranks, rank_fixture
from symheap.torch import ops
from symheap.torch.layers import ColumnParallelLinear, RowParallelLinear
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

IS_LONG = os.environ.get("TESTS_LONG") == "1"
COMPILER = "inductor" if IS_LONG else "aot_eager"
KINDS = ["column", "column, gathered", "column, sequence", "row", "row, sequence"]
IN, OUT = 11, 14

# A cached graph would hide a change to how the ops are traced or lowered.
UNCACHED = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
on_all = on_ranks(*[2, 3, 4] if IS_LONG else [3], env=UNCACHED, timeout=600 if IS_LONG else 120)


@rank_fixture
def default_group():
    dist.init_process_group("symheap")
    yield dist.group.WORLD
    dist.destroy_process_group()


@rank_fixture(scope="case")
def seeded(default_group):
    torch.manual_seed(0)


@rank_fixture(scope="case")
def doomed(seeded):
    """A group that the case may fail."""
    group = dist.new_group()
    yield group
    dist.barrier()
    dist.destroy_process_group(group)


def check_layer(
    kind, shape=(2, 7), dim=-2, *, bias=True, dtype=None, activation=None, skewed=False, **checks
):
    """`shape` is the input's without its features, and `dim` is its sequence."""
    whole = Dense(IN, OUT, bias, dtype=dtype, activation=activation)
    input = random(*shape, IN, dtype=whole.weight.dtype)
    shards = lopsided(OUT if "column" in kind else IN) if skewed else None
    options, tokens = {"shards": shards, "activation": activation}, WHOLE
    if "sequence" in kind:
        tokens = Part(dim, (lopsided if skewed else ops.even_shards)(input.shape[dim]))
        options["sequence_dim"] = dim
        if skewed or ("column" in kind and len(set(tokens.shards)) > 1):
            checks["call"] = {"sequence_shards": tokens.shards}
    if "column" in kind:
        layer = ColumnParallelLinear.from_linear(whole, gather_output="gathered" in kind, **options)
        output = WHOLE if "gathered" in kind else Part(-1, shards)
        parts = [tokens, *[Part(0, shards)] * (1 + bias), output]
    else:
        layer = RowParallelLinear.from_linear(whole, **options)
        parts = [Part(-1, shards), Part(1, shards), *[WHOLE] * bias, tokens]
    check_module(layer, whole, input, parts, **checks)


@on_all
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_layer_and_its_gradients_match_one_process_in_f64(seeded, kind, dtype):
    shapes = [((12,), 0), ((7,), -2), ((2, 7), 1), ((5, 2), 0), ((2, 5, 3), -3), ((3, 1), 1)]
    for shape, dim in shapes:
        for bias in (True, False):
            check_layer(kind, shape, dim, bias=bias, dtype=getattr(torch, dtype))


@on_all
@pytest.mark.parametrize("kind", KINDS)
def test_shards_may_be_lopsided_or_empty(seeded, kind):
    check_layer(kind, skewed=True)


@on_all
@pytest.mark.parametrize("kind", KINDS)
def test_an_input_may_be_empty_or_one_vector(seeded, kind):
    for shape in [(0, 7), (2, 0), *[()] * ("sequence" not in kind)]:
        check_layer(kind, shape)


@on_all
@pytest.mark.parametrize("kind", KINDS)
def test_an_activation_is_applied_in_training_and_in_inference(seeded, kind):
    for activation in ("gelu", "gelu-tanh", "silu"):
        check_layer(kind, activation=activation)
    assert RowParallelLinear(IN, OUT, activation=" GELU_tanh").activation == "gelu-tanh"


@on_all
@pytest.mark.parametrize("kind", KINDS)
def test_any_operands_may_be_frozen(seeded, kind):
    for frozen in ([0], [1], [2], [0, 1], [0, 2], [1, 2]):
        check_layer(kind, frozen=frozen)


def mlp(sequence_dim, group=None, **options):
    """The sharded model, the whole one, and the parts for `check_module`."""
    whole = nn.Sequential(Dense(IN, OUT, activation="gelu"), nn.Linear(OUT, IN))
    options = {"sequence_dim": sequence_dim, "group": group, **options}
    sharded = nn.Sequential(
        ColumnParallelLinear.from_linear(whole[0], activation="gelu", **options),
        RowParallelLinear.from_linear(whole[1], **options),
    )
    tokens = Part(sequence_dim)
    return sharded, whole, [tokens, Part(0), Part(0), Part(1), WHOLE, tokens]


def check_trained_mlp(run, sharded, whole, parts, input, dtype=torch.float32, group=None):
    """Checks the output of `run`, and the gradients that it leaves on the parameters."""
    own, whole = leaf(parts[0].of(input, group)), copy.deepcopy(whole).double()
    input, grad = leaf(input.double()), random(*input.shape, dtype=dtype)
    sharded.zero_grad()
    output, expected = run(own), whole(input)
    assert output.dtype == dtype
    output.backward(parts[-1].of(grad, group))
    expected.backward(grad.double())
    assert_near("output", output, expected, parts[-1], dtype, group)
    owns, wholes = [own, *sharded.parameters()], [input, *whole.parameters()]
    for shard, tensor, part in zip(owns, wholes, parts[:-1], strict=True):
        assert_near("gradient", shard.grad, tensor.grad, part, dtype, group)


@on_all
@pytest.mark.parametrize("sequence_dim", [None, 1])
def test_autocast_computes_in_bf16_for_f32_parameters(seeded, sequence_dim):
    sharded, whole, parts = mlp(sequence_dim)
    run = torch.autocast("cpu", torch.bfloat16)(sharded)
    check_trained_mlp(run, sharded, whole, parts, random(2, 12, IN), torch.bfloat16)


@on_all
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_activation_checkpointing_repeats_the_layers(seeded, is_reentrant):
    from torch.utils.checkpoint import checkpoint

    sharded, whole, parts = mlp(1)
    run = functools.partial(checkpoint, sharded, use_reentrant=is_reentrant)
    check_trained_mlp(run, sharded, whole, parts, random(2, 12, IN))


@on_all
def test_layers_run_on_a_subgroup_and_survive_a_copy_and_a_pickle(seeded):
    pair = dist.new_group([0, dist.get_world_size() - 1])
    if pair == dist.GroupMember.NON_GROUP_MEMBER:
        with pytest.raises(ValueError, match="rank [12] is not a member"):
            RowParallelLinear(IN, OUT, group=pair)
        return
    sharded, whole, parts = mlp(0, pair)
    for copied in (sharded, copy.deepcopy(sharded), pickle.loads(pickle.dumps(sharded))):
        check_trained_mlp(copied, copied, whole, parts, random(6, IN), group=pair)


class Calls(TorchDispatchMode):
    """Records the ops that communicate."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if "c10d" in op.namespace or op.namespace == "symheap":
            self.names.append(op.name().split("::")[1])
        return op(*arguments, **(keywords or {}))


@on_all
@pytest.mark.parametrize(
    ("sequence_dim", "expected"),
    [(None, ["matmul_all_reduce"]), (0, ["all_gather_matmul", "matmul_reduce_scatter"])],
    ids=["plain", "sequence"],
)
def test_the_backward_pass_communicates_only_by_fused_ops(seeded, sequence_dim, expected):
    sharded, _, _ = mlp(sequence_dim)
    loss = sharded(leaf(random(4, IN))).sum()
    with Calls() as calls:
        loss.backward()
    assert calls.names == expected


@on_all
def test_a_new_layer_has_its_shard_of_the_weight_that_a_linear_would_draw(seeded):
    for layer, dim in ((ColumnParallelLinear, 0), (RowParallelLinear, 1)):
        torch.manual_seed(5)
        expected = nn.Linear(IN, OUT).weight
        torch.manual_seed(5)
        made = layer(IN, OUT)
        torch.testing.assert_close(made.weight, Part(dim).of(expected))
        assert made.bias.shape == made.weight.shape[:1] and not made.bias.any()


@on_all
def test_from_linear_copies_and_keeps_what_is_frozen_and_the_random_state(seeded):
    linear = nn.Linear(IN, OUT).eval()
    linear.bias.requires_grad_(False)
    state = torch.get_rng_state()
    layer = RowParallelLinear.from_linear(linear)
    assert torch.equal(torch.get_rng_state(), state)
    assert layer.weight.requires_grad and not layer.bias.requires_grad and not layer.training
    assert layer.bias.data_ptr() != linear.bias.data_ptr() and layer.weight.is_contiguous()
    assert RowParallelLinear.from_linear(linear, dtype=torch.half).weight.dtype == torch.half


@on_all
def test_even_shards_are_those_of_the_team(seeded):
    team = symheap.torch.team()
    for total in range(10):
        expected = [len(range(total)[team.shard(total, rank)]) for rank in range(team.size)]
        assert ops.even_shards(total) == expected


@on_all
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_several_products_share_a_gather_along_any_dimension(seeded, dim):
    input = random(4, 5, IN)
    shards = lopsided(input.shape[dim])

    def sharded(input, first, second, third, bias):
        weights, biases = [first, second.T, third], [None, bias, None]
        return ops.all_gather_matmul(input, weights, biases, dim=dim, shards=shards)[:2]

    def reference(input, first, second, third, bias):
        return input @ first + 0 * third.sum(), input @ second.T + bias

    operands = [(random(IN, OUT), Part(1)), (random(5, IN), Part(0)), (random(IN, 4), Part(1))]
    operands = [(input, Part(dim, shards)), *operands, (random(5), Part(0))]
    check_function(sharded, reference, operands, [Part(-1)] * 2)


@on_all
def test_a_matmul_all_gather_joins_the_rows_that_each_rank_makes_with_its_weights(seeded):
    shards = lopsided(7)

    def reference(input, weights):
        return torch.cat(
            [rows @ own for rows, own in zip(input.split(shards, 1), weights, strict=True)], 1
        )

    check_function(
        lambda input, weights: ops.matmul_all_gather(input, weights[0], dim=1, shards=shards),
        reference,
        [(random(2, 7, IN), Part(1, shards)), (random(len(shards), IN, OUT), Part(0))],
        [WHOLE],
    )


@on_all
def test_operands_may_have_any_strides(seeded):
    views = [
        lambda input, weights, bias: (input.mT.contiguous().mT, weights[:, :OUT], bias[::2]),
        lambda input, weights, bias: (input[:1].expand(4, -1), weights[:, ::2], bias[OUT:]),
        lambda input, weights, bias: (input, weights[:, :1].expand(-1, OUT), bias[:1].expand(OUT)),
    ]
    operands = [(random(4, IN), Part(1)), (random(IN, 2 * OUT), Part(0)), (random(2 * OUT), WHOLE)]
    for view in views:

        def reference(*operands, view=view):
            input, weights, bias = view(*operands)
            return input @ weights + bias

        def sharded(*operands, view=view):
            return ops.matmul_all_reduce(*view(*operands))

        check_function(sharded, reference, operands, [WHOLE])


@on_all
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_norm_and_its_gradients_match_one_process_in_f64(seeded, dtype):
    def sharded(partial, residual, weight):
        return ops.all_reduce_rms_norm(partial[0], residual, weight, epsilon=0.1)

    def reference(partials, residual, weight):
        total = residual + partials.sum(0)
        return total / (total.square().mean(-1, keepdim=True) + 0.1).sqrt() * weight, total

    dtype = getattr(torch, dtype)
    partials = random(dist.get_world_size(), 2, 5, IN, dtype=dtype)
    replicated = [(random(2, 5, IN, dtype=dtype), WHOLE), (random(IN, dtype=dtype), WHOLE)]
    check_function(sharded, reference, [(partials, Part(0)), *replicated], [WHOLE] * 2, dtype)


@on_all
def test_under_autocast_the_norm_keeps_an_f32_residual(seeded):
    partial, residual = torch.ones(2, IN, dtype=torch.bfloat16), random(2, IN)
    with torch.autocast("cpu", torch.bfloat16):
        _, total = ops.all_reduce_rms_norm(partial, residual, random(IN), epsilon=0.1)
    assert torch.equal(total, residual + dist.get_world_size())


def op_arguments(name):
    rank, size = dist.get_rank(), dist.get_world_size()
    shards, weights, bias = ops.even_shards(7), leaf(random(IN, OUT)), leaf(random(OUT))
    whole, own = leaf(random(2, 7, IN)), leaf(random(2, 7, IN)[:, : shards[rank]])
    arguments = {
        "all_gather_matmul": (own, [weights], [bias], None, 1, shards, True),
        "matmul_reduce_scatter": (whole, weights, bias, None, 1, shards),
        "matmul_all_reduce": (whole, weights, bias, None),
        "matmul_all_gather": (whole, weights, bias, None, -1, None),
        "replicated_matmul": (whole, weights, bias, None),
        "all_reduce_rms_norm": (whole, leaf(whole), leaf(random(IN)), 0.1),
    }
    return (*arguments[name], dist.group.WORLD.group_name, rank, size)


@on_all
@pytest.mark.parametrize(
    "name",
    [
        "all_gather_matmul",
        "matmul_reduce_scatter",
        "matmul_all_reduce",
        "matmul_all_gather",
        "replicated_matmul",
        "all_reduce_rms_norm",
    ],
)
def test_opcheck_passes(seeded, name):
    results = torch.library.opcheck(getattr(torch.ops.symheap, name).default, op_arguments(name))
    assert set(results.values()) == {"SUCCESS"}


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, **{"backend": COMPILER, **options})


@on_all
@pytest.mark.parametrize("sequence_dim", [None, 1])
def test_compiled_layers_match_one_process(seeded, sequence_dim):
    sharded, whole, parts = mlp(sequence_dim)
    check_trained_mlp(compiled(sharded), sharded, whole, parts, random(2, 12, IN))


@on_all
def test_compiled_layers_take_autocast_and_activation_checkpointing(seeded):
    from torch.utils import checkpoint

    sharded, whole, parts = mlp(1)
    options = {}
    if torch.__version__ < "2.16":
        # These would try to repeat ops that have an effect.
        fused = torch.ops.symheap
        kept = [fused.all_gather_matmul.default, fused.matmul_reduce_scatter.default]
        contexts = checkpoint.create_selective_checkpoint_contexts
        options["context_fn"] = functools.partial(contexts, kept)

    def run(input):
        with torch.autocast("cpu", torch.bfloat16):
            return checkpoint.checkpoint(sharded, input, use_reentrant=False, **options)

    check_trained_mlp(compiled(run), sharded, whole, parts, random(2, 12, IN), torch.bfloat16)


@on_all
def test_one_graph_takes_uneven_sequences_of_any_length(seeded):
    sharded, whole, parts = mlp(0)
    run = compiled(lambda input, shards: sharded[1](sharded[0](input, shards)), dynamic=True)
    # The compiler takes sizes that are equal at first, to stay so.
    lengths = [[20 + 7 * rank for rank in range(dist.get_world_size())], ops.even_shards(17)]
    for index, shards in enumerate(lengths):
        parts[0] = Part(0, shards)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            step = functools.partial(run, shards=shards)
            check_trained_mlp(step, sharded, whole, parts, random(sum(shards), IN))


@on_all
def test_compiled_ops_take_a_group_and_a_rank_with_no_rows(seeded):
    group, shards = dist.new_group(), lopsided(7)

    def sharded(input, gate, up, down, residual, weight):
        gate, up = ops.all_gather_matmul(input, [gate, up], shards=shards, group=group)
        partial = (ACTIVATIONS["silu"](gate) * up) @ down
        norm, total = ops.all_reduce_rms_norm(partial, residual, weight, epsilon=0.1)
        return norm + total, ops.matmul_reduce_scatter(up, down, shards=shards, group=group)

    def reference(input, gate, up, down, residual, weight):
        total = residual + (ACTIVATIONS["silu"](input @ gate) * (input @ up)) @ down
        return nn.functional.rms_norm(total, [IN], weight, 0.1) + total, input @ up @ down

    operands = [(random(7, IN), Part(0, shards)), *[(random(IN, OUT), Part(1)) for _ in "gu"]]
    operands += [(random(OUT, IN), Part(0)), (random(7, IN), WHOLE), (random(IN), WHOLE)]
    check_function(compiled(sharded), reference, operands, [WHOLE, Part(0, shards)])


@on_all
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_rank_makes_every_call_in_order_whatever_it_uses(doomed, backend):
    rank, size = dist.get_rank(), dist.get_world_size()

    # The calls have one shape, so only their values show that they were paired wrongly. Only
    # rank 0 repeats one. With no other arithmetic, Inductor has no C++ to compile.
    def run(inputs, weights):
        picks = [0, 1, 2, 2 if rank == 0 else 3]
        sums = [ops.matmul_all_reduce(inputs[pick], weights, group=doomed) for pick in picks]
        return (sums[3], sums[2]) if rank == 0 else (sums[1], sums[0])

    run, weights = compiled(run, backend=backend), torch.ones(1, 2)
    inputs = [torch.full((2, 1), value) for value in (1.0, 2.0, 3.0, 4.0)]
    expected = [4 * size - 1, 3 * size] if rank == 0 else [2 * size, size]
    for weights_need_grad in (False, True)[: 1 + IS_LONG]:
        results = run(inputs, weights.requires_grad_(weights_need_grad))
        assert [result.unique().item() for result in results] == expected
    dist.barrier(doomed)


@on_all
def test_a_second_derivative_is_refused(seeded):
    input = leaf(random(4, IN))
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(mlp(None)[0](input).sum(), input, create_graph=True)


@on_all
def test_bad_settings_of_a_layer_are_refused(seeded):
    size = dist.get_world_size()
    for options, message in [
        ({"shards": [OUT]}, f"1 shards for {size} ranks"),
        ({"shards": [1] * size}, f"add up to {size}, not {OUT}"),
        ({"shards": [-1, OUT + 1, *[0] * (size - 2)]}, "none may be negative"),
        ({"activation": "relu"}, "no activation 'relu'; use gelu, gelu-tanh, silu"),
        ({"sequence_dim": 0, "gather_output": True}, "its input or its output"),
        ({"sequence_dim": True}, "name a dimension"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            ColumnParallelLinear(IN, OUT, **options)
    with pytest.raises(ValueError, match="sequence_dim is 1, which holds the features"):
        ColumnParallelLinear(IN, OUT, sequence_dim=1)(random(4, IN))
    with pytest.raises(ValueError, match="has no sequence_dim"):
        ColumnParallelLinear(IN, OUT)(random(4, IN), [4] * size)


@on_all
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": (4, IN + 1)}, f"has {IN + 1} features, and this rank's .* takes {IN}"),
        ({"bias": (OUT - 1,)}, rf"bias is \[{OUT - 1}\], and must be \[{OUT}\]"),
        ({"dtype": "float64"}, "holds torch.float64; use float32"),
        ({"dtype": "bfloat16"}, "holds torch.float32 on cpu, and the input torch.bfloat16"),
        ({"dim": 2}, r"dimension 2 is sharded, but the input is \[4, "),
        ({"dim": -1}, "scatter an earlier one"),
    ],
    ids=["k", "bias", "f64", "mixed types", "no such dimension", "last dimension"],
)
def test_a_rank_that_refuses_an_op_tells_its_peers_why(doomed, change, message):
    given = {"input": (4, IN), "bias": (OUT,), "dtype": "float32", "dim": 0}
    given.update(change if dist.get_rank() == 1 else {})
    input = random(*given["input"], dtype=getattr(torch, given["dtype"]))
    bias = random(*given["bias"])
    error = symheap.ArgumentError if dist.get_rank() == 1 else symheap.AbortedError
    with pytest.raises(error, match=message):
        ops.matmul_reduce_scatter(input, random(IN, OUT), bias, dim=given["dim"], group=doomed)


@on_all
def test_uneven_sequences_without_their_shards_are_an_error_on_all_ranks(doomed):
    layer = ColumnParallelLinear(IN, OUT, sequence_dim=0, group=doomed)
    with pytest.raises(symheap.MismatchError):
        layer(random(2 + dist.get_rank(), IN))


@on_all
def test_a_layer_of_another_rank_is_refused(doomed):
    layers = [RowParallelLinear(12, OUT, group=doomed)]
    dist.broadcast_object_list(layers, src=0)
    with pytest.raises(
        (symheap.ArgumentError, symheap.AbortedError), match="was made for rank 0 of"
    ):
        layers[0](random(2, 12 // dist.get_world_size()))
