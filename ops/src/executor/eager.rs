//! The `eager` plan as straight code, for small calls among a few mapped ranks.
//!
//! It gives the plan's signals and writes the plan's inboxes, so either may run on any rank.

use std::iter::successors;

use symheap_core::Result;
use symheap_simd::{Form, Store};

use super::prepared::{MOST_STRAIGHT_RANKS, Operands, Prepared};
use crate::mailbox::{Mailbox, copy_small, hand_back};

/// # Safety
/// As for `Session::run`, and the call's way is `Eager`.
#[inline(always)]
pub unsafe fn run(call: &Prepared, operands: &Operands, mailbox: &mut Mailbox) -> Result<()> {
    // SAFETY: passed on to the caller. A pair gets a copy with no loops.
    unsafe {
        match call.task.size {
            2 => exchange(call, operands, mailbox, [mailbox.group.me() ^ 1].into_iter(), 2),
            size => exchange(call, operands, mailbox, members(call.partners), size as usize),
        }
    }
}

#[inline(never)]
unsafe fn exchange(
    call: &Prepared,
    operands: &Operands,
    mailbox: &mut Mailbox,
    partners: impl Iterator<Item = usize> + Clone,
    size: usize,
) -> Result<()> {
    let (me, bytes) = (mailbox.group.me(), call.bytes);
    mailbox.open(call.header, call.operation, None, operands.timeout);
    for peer in partners.clone() {
        let block = (call.fed >> peer & 1 != 0).then_some(call.input_for(peer, operands));
        // SAFETY: the block is the caller's, and fits an inbox.
        unsafe { mailbox.send_block(peer, block, bytes) };
    }
    // What follows is done while the signals travel.
    mailbox.record();
    let own = call.input_for(me, operands);
    if call.copies_own && own != call.output_from(me, operands) {
        // SAFETY: the buffers are apart, unless the blocks are the same.
        unsafe { copy_small(own, call.output_from(me, operands), bytes) };
    }
    mailbox.group.ring_near(partners.clone());

    let mut inputs = [own as *const u8; MOST_STRAIGHT_RANKS];
    for peer in partners {
        let block = mailbox.receive_block(peer, bytes)?;
        if call.reducer.is_some() {
            inputs[peer] = block as *const u8;
        } else if call.feeding >> peer & 1 != 0 {
            // SAFETY: the peer has filled its inbox, and what our block held has been sent.
            unsafe {
                copy_small(block, call.output_from(peer, operands), bytes);
                if call.fed == 0 {
                    hand_back(block, bytes);
                }
            }
        }
    }
    if let Some(reducer) = &call.reducer {
        let (output, count) = (operands.output as *mut u8, call.count);
        let form = Form::Element;
        // SAFETY: each input holds `count` elements, and the output is none of them or our own.
        unsafe { reducer.reduce(&inputs[..size], form, output, form, count, Store::Cached) };
    }
    mailbox.complete();
    Ok(())
}

#[inline(always)]
fn members(bits: u8) -> impl Iterator<Item = usize> + Clone {
    let rests = successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}
