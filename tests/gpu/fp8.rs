//! The kernels' FP8 conversions have the bits of the host's.

use symheap::{F8E4M3, F8E5M2, F16, Grid};

use crate::{filled, new_stream, on_each_vendor};

const KERNEL: &str = r#"
using namespace symheap;
using namespace symheap::detail;

template <class E> SYMHEAP_INLINE void convert(u32 *words) {
    u32 bits = words[0];
    words[0] = bit_cast<u32>(E::widen(u8(bits >> 24)));
    words[1] = u32(E::to_half(u8(bits >> 24))) << 8 | E::narrow(bit_cast<float>(bits));
}

extern "C" __global__ void both(u32 *words, u32 count) {
    for (u32 index = threadIdx.x; index < count; index += blockDim.x) {
        convert<F8E4M3>(words + 4 * index);
        convert<F8E5M2>(words + 4 * index + 2);
    }
}
"#;

#[test]
fn every_value_and_tie_converts_as_on_the_host() {
    on_each_vendor(1, |world| {
        let around = |bits: u32| [bits.wrapping_sub(1), bits, bits + 1];
        let inputs = Vec::from_iter((0..1 << 13).flat_map(|high| around(high << 19)));
        let mut words = filled(&world, 4 * inputs.len(), 0);
        words.write(0, &Vec::from_iter(inputs.iter().flat_map(|&bits| [bits; 4]))).unwrap();
        let source = [include_str!("../../ops/kernels/fp8.h"), KERNEL].concat();
        let kernel = world.gpu().unwrap().compile(&source).unwrap().kernel("both").unwrap();
        let (stream, start, count) = (new_stream(&world), words.as_ptr(), inputs.len() as u32);
        // SAFETY: these are its parameters, and the buffer outlives the wait.
        unsafe { kernel.launch(Grid::new(1, 32), &[&start, &count], stream.handle()) }.unwrap();
        world.synchronize(stream.handle()).unwrap();
        let found = words.to_vec().unwrap();
        let both = |bits: u32| {
            let (byte, value) = ((bits >> 24) as u8, f32::from_bits(bits));
            [
                (bits, F8E4M3::from_bits(byte).to_f32(), F8E4M3::from_f32(value).to_bits()),
                (bits, F8E5M2::from_bits(byte).to_f32(), F8E5M2::from_f32(value).to_bits()),
            ]
        };
        for ((bits, wide, narrow), found) in inputs.into_iter().flat_map(both).zip(found.chunks(2))
        {
            assert_eq!((found[0], found[1] as u8), (wide.to_bits(), narrow), "{bits:#x}");
            let half = F16::from_bits((found[1] >> 8) as u16).to_f32();
            assert!(
                half.to_bits() == wide.to_bits() || half.is_nan() && wide.is_nan(),
                "{bits:#x}"
            );
        }
    });
}
