"""How the default group goes on after a loss."""

import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import symheap
import symheap.torch
import torch
import torch.distributed as dist


def gathered(number, group=None):
    numbers = torch.empty(dist.get_world_size(group), dtype=torch.int64)
    dist.all_gather_single(numbers, torch.tensor([number]), group)
    return numbers.tolist()


def die_once_heard(place, names):
    for name in names:
        place.hear(name)
    os.kill(os.getpid(), signal.SIGKILL)


def two_losses(place, link):
    os.environ["SYMHEAP_LINK"] = link
    # The store dies with rank 0.
    if place.rank == 0:
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        place.tell("port", store.port)
    else:
        store = dist.TCPStore("127.0.0.1", int(place.hear("port")))
    place.join(store=store)
    pair = dist.new_group([1, 2])
    place.tell(f"ready {place.rank}")
    if place.rank == 0:
        die_once_heard(place, ["ready 1", "ready 2", "ready 3"])

    # Rank 2 waits where only rank 1's shrink can reach it.
    with pytest.raises(symheap.AbortedError if place.rank == 2 else symheap.Error):
        dist.barrier(pair if place.rank == 2 else None)
    assert symheap.torch.shrink() == gathered(place.rank) == [1, 2, 3]
    ends = dist.new_group([0, 2])
    assert place.rank == 2 or gathered(place.rank, ends) == [1, 3]
    place.tell(f"shrunk {place.rank}")
    if place.rank == 2:
        die_once_heard(place, ["shrunk 1", "shrunk 3"])

    with pytest.raises(symheap.DiedError, match="rank 2 died.*globally, 2 is 1") as died:
        dist.barrier(async_op=True).wait()
    outcome = died.value.ranks, symheap.torch.shrink(), gathered(place.rank)
    place.tell(f"done {place.rank}")
    place.hear(f"done {4 - place.rank}")
    return outcome


@pytest.mark.parametrize("link", ["auto", "tcp"])
def test_survivors_of_rank_0_and_its_store_get_a_default_group_twice(endings, link):
    ended = endings(two_losses, 4, link)
    report = "\n".join(it.output for it in ended)
    assert [it.status for it in ended] == [-signal.SIGKILL, 0] * 2, report
    assert ended[1].result == ended[3].result == ((1,), [0, 2], [1, 3])


def dismissal(place):
    place.join()
    if place.rank == 0:
        place.hear("shrunk")
        with pytest.raises(symheap.ExcludedError) as excluded:
            symheap.torch.shrink()
        place.tell("excluded")
        return isinstance(excluded.value, dist.DistBackendError)
    former = symheap.torch.shrink_to([1, 2], timeout=timedelta(seconds=60))
    assert symheap.torch.team().timeout > 60
    dist.barrier()
    place.tell("shrunk")
    place.hear("excluded")
    if place.rank == 2:
        place.hear("timed out")
        return former
    with pytest.raises(symheap.TimeoutError) as timeout:
        dist.barrier(timeout=timedelta(milliseconds=20))
    place.tell("timed out")
    assert list(timeout.value.last_seen) == [1] and "barrier" in timeout.value.last_seen[1]
    return former


def test_named_survivors_go_on_and_the_other_is_excluded(results):
    assert results(dismissal, 3) == [True, [1, 2], [1, 2]]


def gloo_after_a_shrink(place):
    place.join()
    symheap.torch.shrink()
    with pytest.raises(ValueError, match="share no store after a shrink"):
        dist.new_group(backend="gloo")
    return gathered(place.rank, dist.new_group())


def test_another_back_end_is_refused_at_once_after_a_shrink(results):
    assert results(gloo_after_a_shrink, 2) == [[0, 1]] * 2


def obstacle(place, backend, variables):
    place.join(backend)
    os.environ.update(variables)
    with pytest.raises(ValueError) as refusal:
        symheap.torch.shrink()
    assert symheap.torch.team().status() is None
    return str(refusal.value)


@pytest.mark.parametrize(
    ("backend", "variables", "reason"),
    [
        ("cpu:symheap,cuda:gloo", {}, "mixes back ends"),
        ("symheap", {"TORCH_DIST_INIT_BARRIER": "1"}, "share no store"),
    ],
)
def test_a_group_that_would_need_a_store_is_refused_unharmed(results, backend, variables, reason):
    if ":" in backend and torch.__version__ < "2.14":
        pytest.skip("before 2.14, symheap serves all devices of a group that names it")
    assert reason in results(obstacle, 1, backend, variables)[0]


def abilities(place):
    place.join()
    with pytest.raises(TypeError, match="does not support shrinking"):
        dist.shrink_group([1 - place.rank])
    group = dist.group.WORLD
    owners = group, group._get_backend(torch.device("cpu"))
    asked = [(it, name) for it in owners for name in dir(it) if name.startswith("supports_")]
    return {name for it, name in asked if getattr(it, name) is True}


def test_pytorchs_shrink_group_is_refused_and_each_ability_has_an_answer(results):
    assert results(abilities, 2) == [{"supports_splitting"}] * 2


def catching_up(place):
    sys.path.insert(0, str(Path(__file__).parents[3] / "examples/python"))
    from survive import Training

    place.join()
    training = Training(0)
    if place.rank == 1:
        training.model(torch.ones(2)).sum().backward()
        training.optimizer.step()
        training.steps_done = 7

    def state():
        moments = [it["exp_avg"].sum().item() for it in training.optimizer.state.values()]
        return training.steps_done, training.model(torch.ones(2)).tolist(), moments

    before = state()
    training.catch_up()
    return before, state()


def test_the_example_resumes_from_the_furthest_rank(results):
    (behind, first), (ahead, second) = results(catching_up, 2)
    assert behind != ahead == first == second
