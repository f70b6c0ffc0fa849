// All-reduce with a residual add and RMSNorm, for elements of type ELEMENT. Each lane sums whole
// rows by a plan of the all-reduce, and finishes them itself, so no block waits for another.
#include "plan.h"

namespace symheap {
namespace detail {

struct Norm {
    char *residual;
    const char *weight;
    u32 hidden;
    float epsilon;
};

// A row's squares are added in an order that depends on its length alone, so all ranks agree however
// their buffers are aligned.
template <class E> class Rows {
  public:
    static constexpr bool HAS_ROWS = true;

    SYMHEAP_INLINE explicit Rows(const Norm &norm) : norm(norm) {}

    SYMHEAP_INLINE u64 row_bytes() const { return u64(norm.hidden) * sizeof(Stored); }

    // All threads turn the sums in `count` rows of `output`, from byte `start` on, into results.
    SYMHEAP_INLINE void finish(char *output, u64 start, u32 count) const {
        u32 vectors = (norm.hidden - 1) / PER_VECTOR + 1, width = SQUAD;
        while (width < THREADS && width * 2 < vectors) {
            width *= 2;
        }
#pragma unroll 1
        for (u64 top = 0; top < count; top += THREADS / width) {
            u64 row = top + threadIdx.x / width, at = start + row * row_bytes();
            u32 first = row < count ? threadIdx.x % width : vectors;
            float squares = 0;
#pragma unroll 1
            for (u32 index = first; index < vectors; index += width) {
                Vector sum = load(output + at, index), old = load(norm.residual + at, index);
                Vector kept = pack([&](u32 it) { return element(sum, it) + element(old, it); });
                store(norm.residual + at, index, kept);
#pragma unroll
                for (u32 it = 0; it < PER_VECTOR; ++it) {
                    squares = fmaf(element(kept, it), element(kept, it), squares);
                }
            }
            float scale = 1.0f / sqrtf(total(squares, width) / float(norm.hidden) + norm.epsilon);
#pragma unroll 1
            for (u32 index = first; index < vectors; index += width) {
                Vector kept = load(norm.residual + at, index), weight = load(norm.weight, index);
                auto result = [&](u32 it) { return element(kept, it) * scale * element(weight, it); };
                store(output + at, index, pack(result));
            }
        }
    }

  private:
    using Stored = typename E::Stored;
    static constexpr u32 PER_VECTOR = sizeof(Vector) / sizeof(Stored), PER_WORD = PER_VECTOR / 4;
    // Threads that share a warp on every GPU.
    static constexpr u32 SQUAD = 32;

    // The sum over the `width` threads of the caller's row.
    static SYMHEAP_INLINE float total(float value, u32 width) {
        __shared__ float squads[THREADS / SQUAD];
#pragma unroll
        for (u32 mask = SQUAD / 2; mask != 0; mask /= 2) {
            value += bit_cast<float>(other_lane(bit_cast<u32>(value), mask));
        }
        if (threadIdx.x % SQUAD == 0) {
            squads[threadIdx.x / SQUAD] = value;
        }
        sync_block();
        float sum = 0;
#pragma unroll 1
        for (u32 squad = 0; squad < width / SQUAD; ++squad) {
            sum += squads[(threadIdx.x & -width) / SQUAD + squad];
        }
        sync_block();
        return sum;
    }

    static SYMHEAP_INLINE Stored bits(const Vector &vector, u32 it) {
        return Stored(vector.words[it / PER_WORD] >> it % PER_WORD * 16);
    }

    static SYMHEAP_INLINE float element(const Vector &vector, u32 it) {
        return E::widen(bits(vector, it));
    }

    template <class Value> static SYMHEAP_INLINE Vector pack(Value value) {
        Vector vector = {};
#pragma unroll
        for (u32 it = 0; it < PER_VECTOR; ++it) {
            vector.words[it / PER_WORD] |= u32(E::narrow(value(it))) << it % PER_WORD * 16;
        }
        return vector;
    }

    SYMHEAP_INLINE u32 elements_from(u32 index) const { return norm.hidden - index * PER_VECTOR; }

    // Vector `index` of a row, with zeros beyond the row's end.
    SYMHEAP_INLINE Vector load(const char *row, u32 index) const {
        const Stored *from = (const Stored *)row + index * PER_VECTOR;
        if (u64(row) % sizeof(Vector) == 0 && elements_from(index) >= PER_VECTOR) {
            return *(const Vector *)from;
        }
        Vector vector = {};
#pragma unroll
        for (u32 it = 0; it < PER_VECTOR; ++it) {
            if (it < elements_from(index)) {
                vector.words[it / PER_WORD] |= u32(from[it]) << it % PER_WORD * 16;
            }
        }
        return vector;
    }

    SYMHEAP_INLINE void store(char *row, u32 index, const Vector &vector) const {
        Stored *to = (Stored *)row + index * PER_VECTOR;
        if (u64(row) % sizeof(Vector) == 0 && elements_from(index) >= PER_VECTOR) {
            *(Vector *)to = vector;
            return;
        }
#pragma unroll
        for (u32 it = 0; it < PER_VECTOR; ++it) {
            if (it < elements_from(index)) {
                to[it] = bits(vector, it);
            }
        }
    }

    const Norm &norm;
};

} // namespace detail
} // namespace symheap

using namespace symheap::detail;

extern __shared__ Vector plan_memory[];

extern "C" __global__ void __launch_bounds__(THREADS)
    symheap_norm(const PlanCall call, const Norm norm) {
    __shared__ Shared shared;
    cut_evenly(call, shared.starts);
    Run<Rows<ELEMENT>>(call, shared, Rows<ELEMENT>(norm)).run(plan_memory);
}
