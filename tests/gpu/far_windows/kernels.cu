// What only far members make hard: a ring that many threads fill, and checks at the target.
#include "symheap.h"

using namespace symheap;

constexpr u32 WORDS = 3;

// Each thread sends `rounds` messages to the other rank, from its own local memory, each with a
// signal. It checks each of the other's as soon as that is signalled.
extern "C" __global__ void flood(Window<u32> inbox, Window<u64> counts, u32 rounds, u32 *wrong) {
    u32 thread = blockIdx.x * blockDim.x + threadIdx.x, peer = 1 - inbox.team().rank();
    for (u32 round = 0; round < rounds; ++round) {
        u32 index = (thread * rounds + round) * WORDS;
        u32 message[WORDS] = {index + 1, index + 2, index + 3};
        Signal sent = thread % 16 == 0 ? Signal::add(counts, thread, 1)
                                       : Signal::set(counts, thread, round + 1);
        inbox.put_signal(Thread{}, peer, index, message, WORDS, sent);
    }
    for (u32 round = 0; round < rounds; ++round) {
        u32 index = (thread * rounds + round) * WORDS;
        bool has_come = counts.wait_until(Thread{}, thread, Until<u64>::above(round));
        if (!has_come || inbox.data()[index] != index + 1 || inbox.data()[index + 2] != index + 3) {
            *wrong = 1;
        }
    }
}

// A block passes the other rank's elements through shared memory, and leaves its put on the way.
extern "C" __global__ void increment(Window<u32> words) {
    __shared__ u32 held[64];
    u32 peer = 1 - words.team().rank();
    words.get(Block{}, peer, 0, held, 64);
    held[threadIdx.x] += threadIdx.x + 1;
    words.put(Block{}, peer, 0, held, 64);
}

// Takes its window, whose length is its last word, for longer than it is, as a kernel with a stray
// write might.
extern "C" __global__ void stray(Window<u64> words, u64 index) {
    u64 length = 1ull << 47;
    __builtin_memcpy((char *)(&words + 1) - sizeof length, &length, sizeof length);
    words.put_signal(Thread{}, 1, index, &index, 1, Signal::set(words, 0, 1));
}
