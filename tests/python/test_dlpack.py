"""Tensors come in and go out with no copy, and their memory lives exactly as long as it is used."""

import re
import threading
import weakref

import dlpack_peer
import numpy as np
import pytest
import symheap
from dlpack_peer import Exchanging, LegacyProducer, Producer, consume
from numpy.testing import assert_array_equal


class FastProducer(Exchanging, Producer):
    pass


@pytest.fixture
def world():
    return symheap.World.join(alone=True, driver="host", heap_limit="16M")


@pytest.mark.parametrize("kind", [Producer, LegacyProducer, FastProducer])
def test_every_protocol_gives_the_elements_behind_its_byte_offset(world, kind):
    data, output = np.arange(6.0).reshape(2, 3), np.zeros(8)
    world.all_reduce(kind.of(data, offset=24), kind.of(output[1:7], offset=8))
    assert_array_equal(output, [0, 0, 1, 2, 3, 4, 5, 0])
    assert not dlpack_peer.LENT


def test_pinned_memory_is_host_memory_and_is_told_of_no_stream(world):
    data, output = Producer.of(np.ones(3), device=(dlpack_peer.CUDA_HOST, 0)), np.zeros(3)
    world.all_reduce(data, output)
    assert (list(output), data.streams) == ([1, 1, 1], [None])


class Failing:
    def __init__(self, result):
        self.result = result

    def __dlpack__(self, **options):
        if isinstance(self.result, BaseException):
            raise self.result
        return self.result


F8 = np.dtype("f8")
REFUSED = {
    "is read-only": Producer.of(np.zeros(1), flags=dlpack_peer.READ_ONLY),
    "and the call writes it": FastProducer.of(np.zeros(1), flags=dlpack_peer.IS_COPIED),
    "it has DLPack 2": Producer.of(np.zeros(1), major=2),
    "is on CUDA GPU 1, and the call on the host": Producer(1 << 40, [1], F8, device=(2, 1)),
    "device 0 of DLPack's type 8": FastProducer(1 << 40, [1], F8, device=(8, 0)),
    "no memory of its own": Producer(0, [1], F8),
    "not that of a tensor": Producer(1 << 40, [1 << 40, 1 << 40], F8),
    "shape is not that of": Producer(1 << 40, [-1], F8),
    "memory ends before": Producer(1 << 40, [1 << 61], F8),
    "no unused DLPack capsule": Failing("capsule"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_tensor_that_cannot_be_used_is_refused_and_given_back(world, reason):
    with pytest.raises(symheap.ArgumentError, match=re.escape(reason)):
        world.receive(REFUSED[reason])
    assert not dlpack_peer.LENT


def test_what_a_producer_raises_is_the_cause_unless_it_is_an_interrupt(world):
    with pytest.raises(symheap.ArgumentError, match="not today") as refused:
        world.send(Failing(cause := BufferError("not today")), 0)
    assert refused.value.__cause__ is cause
    with pytest.raises(KeyboardInterrupt):
        world.all_reduce(Failing(KeyboardInterrupt()))
    with pytest.raises(symheap.ArgumentError, match="KeyboardInterrupt"):
        world.status()


def test_a_started_call_keeps_its_tensor_until_it_has_ended(world):
    data = np.zeros(3)
    pending, is_alive = world.start_receive(data), weakref.ref(data)
    del data
    assert is_alive() is not None
    world.send(np.ones(3), 0)
    assert pending.wait() == pending.wait() == 0
    assert is_alive() is None


@pytest.mark.parametrize(
    ("dtype", "name", "element"),
    [
        (np.float16, "float16", (2, 16, 1)),
        (np.dtype("u2"), "uint16", (1, 16, 1)),
        (" Int64\r\n", "int64", (0, 64, 1)),
        ("bf16", "bfloat16", (4, 16, 1)),
        ("f8e4m3", "float8_e4m3fn", (10, 8, 1)),
        ("torch.float8_e5m2", "float8_e5m2", (12, 8, 1)),
    ],
)
def test_a_buffer_describes_itself_in_either_kind_of_capsule(world, dtype, name, element):
    buffer = world.allocate((2, 3, 4), dtype)
    assert (buffer.shape, buffer.dtype, buffer.memory_kind) == ((2, 3, 4), name, "host")
    for version, kind in [
        (None, b"dltensor"),
        ((0, 8), b"dltensor"),
        ((1, 0), b"dltensor_versioned"),
    ]:
        view = consume(buffer, max_version=version)
        assert (view.name, view.address, view.element) == (kind, buffer.address, element)
        assert (view.device, view.shape, view.strides) == ((1, 0), [2, 3, 4], [12, 4, 1])
        view.release()


def test_a_buffer_is_only_lent_where_it_is(world):
    buffer = world.allocate((), "f32")
    assert np.from_dlpack(buffer, device="cpu", copy=False).shape == ()
    assert np.from_dlpack(world.allocate((2, 0), "f32")).shape == (2, 0)
    for options in ({"copy": True}, {"dl_device": (2, 0)}):
        with pytest.raises(BufferError, match="only lent"):
            buffer.__dlpack__(**options)


@pytest.mark.parametrize("make", [symheap.Team.allocate, symheap.Team.window])
def test_memory_is_freed_with_its_last_view_or_capsule(world, make):
    def release_on_another_thread(view):
        thread = threading.Thread(target=view.release)
        thread.start()
        thread.join()

    holds = [
        (np.from_dlpack, id),
        (lambda it: it.__dlpack__(), id),
        (consume, release_on_another_thread),
    ]
    for hold, release in holds:
        held = hold(make(world, 10 << 20, "uint8"))
        with pytest.raises(symheap.OutOfMemoryError):
            make(world, 10 << 20, "uint8")
        release(held)
        del held
    make(world, 10 << 20, "uint8")


@pytest.mark.parametrize("make", [symheap.Team.allocate, symheap.Team.window])
def test_numpy_views_it_as_any_array_and_copies_it_on_request(world, make):
    memory = make(world, (2, 3), "int32")
    view, copy = np.asarray(memory), np.array(memory)
    assert (view.ctypes.data, view.shape, view.dtype) == (memory.address, (2, 3), np.int32)
    view += 7
    assert (copy.sum(), np.asarray(memory, dtype="f8").mean()) == (0, 7.0)


def test_a_view_outlives_its_world():
    view = np.from_dlpack(symheap.World.join(alone=True, driver="host").allocate_copy(np.arange(5)))
    view += 1
    assert list(view) == [1, 2, 3, 4, 5]


def test_a_team_of_one_registers_any_array_and_keeps_it(world):
    data = np.zeros((2, 2), "i4")
    window, is_alive = world.register(data), weakref.ref(data)
    window.put(0, 3, np.array([9], "i4"))
    assert data[1, 1] == 9 and window.shape == (2, 2)
    view = np.from_dlpack(window)
    del data, window
    assert is_alive() is not None
    del view
    # A view may end on any thread, so the array is let go at the next call.
    world.barrier()
    assert is_alive() is None


@pytest.mark.parametrize(
    ("shape", "dtype", "reason"),
    [
        (-1, "f32", "a size cannot be -1"),
        ((2, 1.5), "f32", "a size cannot be 1.5"),
        ((1 << 40, 0, 1 << 40), "f32", "fewer than 2^63"),
        ([1] * 65, "f32", "more than 64 items"),
        (1, "i8", "what NumPy means by that"),
        (1, bool, "the dtype cannot be <class 'bool'>"),
        (1, np.dtype(">f4"), "use one of float64, float32"),
    ],
)
def test_an_allocation_that_makes_no_sense_is_refused(world, shape, dtype, reason):
    with pytest.raises(symheap.ArgumentError, match=re.escape(reason)):
        world.allocate(shape, dtype)
