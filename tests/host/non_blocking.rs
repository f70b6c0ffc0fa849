//! Started calls run without their caller's help.

use symheap::{Collective, Envelope, Matmul, Op, Product};

use crate::support::{Ranks, Transport, assert_sums, board};

/// More than a message's ring or one round of staging holds, so both sides must keep working.
const LEN: usize = 500_000;

fn is_all(data: &[f32], value: f32) -> bool {
    data.iter().all(|&element| element == value)
}

#[test]
fn started_calls_end_while_their_caller_sleeps() {
    for transport in Transport::ALL {
        Ranks::new(2).run_unjoined(|| {
            let world = transport.join();
            let (mut data, matmul) = (vec![1.0_f32; LEN], Matmul::new(2, 1));
            if world.rank() == 1 {
                board::wait_for("calls started");
                world.receive(&mut data, 0).unwrap();
                world.all_reduce_in_place(&mut data, Op::Sum).unwrap();
                world
                    .all_gather_matmul(
                        &matmul,
                        &[3.0_f32],
                        &mut [Product::new([1.0], [0.0; 2], 1)],
                        None,
                    )
                    .unwrap();
                world.send(&data, 0).unwrap();
                return board::post("peer done", "");
            }
            let sum = world.start_in_place(&Collective::all_reduce(Op::Sum), data.clone());
            let products = vec![Product::new([10.0_f32], [0.0; 2], 1)];
            let product = world.start_all_gather_matmul(&matmul, [2.0], products, None);
            let (sent, received) =
                (world.start_send(vec![4.0_f32; LEN], 1), world.start_receive(data, 1));
            assert!(!(sum.is_done() || product.is_done() || sent.is_done() || received.is_done()));
            board::post("calls started", "");
            board::wait_for("peer done");

            assert!(is_all(&sum.wait().unwrap(), 5.0));
            assert_eq!(product.wait().unwrap().1[0].output, [20.0, 30.0]);
            assert!(is_all(&sent.wait().unwrap(), 4.0));
            assert!(is_all(&received.wait().unwrap().data, 5.0));
        });
    }
}

#[test]
fn ranks_may_wait_in_opposite_orders() {
    Ranks::new(2).run(|world| {
        let (peer, other_team) = (1 - world.rank().index(), world.subset([1, 0]).unwrap());
        let mut order: Vec<usize> = (0..6).collect();
        let sum = Collective::all_reduce(Op::Sum);
        let mut sums = Vec::new();
        for &number in &order {
            let team = if number % 2 == 0 { &world } else { &other_team };
            sums.push((number, team.start_in_place(&sum, vec![number as f32; LEN])));
        }
        if peer == 0 {
            sums.reverse();
        }
        for (number, pending) in sums {
            assert!(is_all(&pending.wait().unwrap(), 2.0 * number as f32), "call {number}");
        }

        let envelope = |number: usize| Envelope::peer(peer).tag(number as u64);
        let send = |&number: &usize| world.start_send(vec![number as f32; LEN], envelope(number));
        let sends: Vec<_> = order.iter().map(send).collect();
        order.reverse();
        for number in order {
            let received = world.start_receive(vec![-1.0; LEN], envelope(number)).wait().unwrap();
            assert!(is_all(&received.data, number as f32), "message {number}");
        }
        assert!(sends.into_iter().all(|send| send.wait().is_ok()));
    });
}

#[test]
fn a_dropped_call_runs_on_and_keeps_its_buffer_until_it_ends() {
    Ranks::new(2).run(|world| {
        let alone = world.subset([world.rank()]).unwrap();
        let mut buffer = world.allocate::<f32>(LEN).unwrap();
        buffer.as_mut_slice().unwrap().fill(1.0);
        if world.rank() == 0 {
            let offset = buffer.offset();
            drop(world.start_in_place(&Collective::all_reduce(Op::Sum), buffer));
            drop(world.start_send(vec![7.0_f32; LEN], 1));
            assert_ne!(alone.allocate::<f32>(LEN).unwrap().offset(), offset);
            board::post("dropped", "");
        } else {
            board::wait_for("dropped");
            world.all_reduce_in_place(&mut buffer, Op::Sum).unwrap();
            assert!(is_all(buffer.as_slice().unwrap(), 2.0));
            world.receive(&mut buffer, 0).unwrap();
            assert!(is_all(buffer.as_slice().unwrap(), 7.0));
        }
        assert_sums(&world, 10);
    });
}
