//! The device header's work requests, against those that the vendor's header builds.

use std::process::Command;

use symheap::{Grid, Stream};

use crate::support::{Ranks, board};

const CASES: usize = 2000;
const CASE_BYTES: usize = 64;
const RING_BYTES: usize = 128;

fn by_the_vendor(cases: &[u8]) -> Vec<u8> {
    let [program, input] = ["requests", "cases"].map(|name| board::directory().join(name));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/ibgda/requests.cc");
    assert!(Command::new("g++").args([source, "-o"]).arg(&program).status().unwrap().success());
    std::fs::write(&input, cases).unwrap();
    Command::new(program).stdin(std::fs::File::open(input).unwrap()).output().unwrap().stdout
}

#[test]
fn each_request_has_the_bytes_that_the_vendors_header_gives_it() {
    Ranks::new(1).env("SYMHEAP_DRIVER", "nvidia").run(|world| {
        let mut bytes = vec![0; CASES * CASE_BYTES];
        fastrand::Rng::with_seed(5).fill(&mut bytes);
        let [mut cases, rings] =
            [CASE_BYTES, RING_BYTES].map(|bytes| world.allocate::<u8>(CASES * bytes).unwrap());
        cases.write(0, &bytes).unwrap();
        let source =
            include_str!("requests.cu").replace("#include \"case.h\"", include_str!("case.h"));
        let kernel = world.gpu().unwrap().compile(&source).unwrap().kernel("encode").unwrap();
        // SAFETY: those are its parameters, with a case and a ring for each block.
        unsafe {
            kernel.launch(Grid::new(CASES, 1), &[&cases.as_ptr(), &rings.as_ptr()], Stream::DEFAULT)
        }
        .unwrap();
        world.synchronize(Stream::DEFAULT).unwrap();

        let (ours, theirs) = (rings.to_vec().unwrap(), by_the_vendor(&bytes));
        assert_eq!(theirs.len(), ours.len());
        for (case, pair) in ours.chunks(RING_BYTES).zip(theirs.chunks(RING_BYTES)).enumerate() {
            assert_eq!(pair.0, pair.1, "for {:02x?}", &bytes[case * CASE_BYTES..][..CASE_BYTES]);
        }
    });
}
