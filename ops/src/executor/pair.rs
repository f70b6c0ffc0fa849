//! The `direct` algorithm between two mapped ranks, which suit it to where their buffers are.
//!
//! Each announces its buffers. An input in the heap is read where it is. Any other passes through
//! the inboxes that the two trade, which costs one crossing of each cache line where a staging area
//! costs two. If each may write the other's output, they share the work on a large result.
//! A [race](super::race) can overturn how an input is read.

use std::ops::Range;
use std::time::{Duration, Instant};

use symheap_core::{Remote, Request, Result, Span};
use symheap_lanes::Loan;
use symheap_simd::{Form, Store};

use super::lending::lend;
use super::prepared::{Operands, Prepared};
use super::race::Races;
use super::{STAGED, store_for};
use crate::mailbox::{Location, Mailbox, hand_back};
use crate::plan::Pattern;
use crate::trace::{Activity, Motion};

/// From this many bytes it pays that each makes half of a result. A reduce's root has to fetch the
/// other's half when it reads its output, so that pays only beyond the caches.
const fn shared_from(pattern: Pattern) -> usize {
    match pattern {
        Pattern::AllReduce => 2 << 10,
        Pattern::Broadcast => 16 << 10,
        Pattern::Reduce => 8 << 20,
        _ => usize::MAX,
    }
}

struct Pair<'a> {
    call: &'a Prepared,
    operands: &'a Operands,
    mailbox: &'a mut Mailbox,
    me: usize,
    peer: usize,
    /// Whether our input, and the peer's, go through the inboxes.
    stages: [bool; 2],
    store: Store,
    /// If the call is timed: how long it has waited for the peer to begin.
    delay: Option<Duration>,
}

/// # Safety
/// As for `Session::run`, and the call's way is `Pair`.
pub unsafe fn run(
    call: &Prepared,
    operands: &Operands,
    mailbox: &mut Mailbox,
    races: &mut Races,
) -> Result<()> {
    let (me, group) = (mailbox.group.me(), &*mailbox.group);
    let in_heap = |address| group.lanes().heap().offset_of(address).map(Remote::host);
    let (pattern, is_in_place) = (call.task.pattern, operands.input == operands.output);
    let overwrites_input = is_in_place && matches!(pattern, Pattern::AllReduce | Pattern::AllToAll);
    let output = in_heap(operands.output).filter(|_| operands.lends_output && call.has_output);
    let may_share = output.is_some() && call.bytes >= shared_from(pattern);
    // The peer can use an input that is overwritten, or that of a reduce's root, only by sharing.
    let is_usable = call.has_input && (may_share || (call.fed != 0 && !overwrites_input));
    let has_choice = is_usable && call.fed != 0;
    let mut input = in_heap(operands.input).filter(|_| is_usable);
    let is_in_heap = input.is_some();
    let race = races.of((pattern, is_in_place), call.bytes, is_in_heap).filter(|_| has_choice);
    let prefers_staging = race.as_ref().map(|race| race.stages());
    let withholds = is_in_heap && prefers_staging == Some(true);
    if withholds {
        input = None;
    } else if has_choice && !is_in_heap {
        let whole = Span { address: operands.input, bytes: call.bytes + call.input_stride };
        // SAFETY: the mailbox ends the loan with the call.
        mailbox.loan = unsafe { lend(whole, prefers_staging == Some(false), group) };
        input = mailbox.loan.as_ref().map(Loan::key);
    }
    let whole = Span { address: operands.output, bytes: call.bytes + call.output_stride };
    // A withheld output is quarantined like any other, so that no timing shows after a failure.
    let announcement =
        [input, output.filter(|_| !withholds)].map(|key| key.map_or(STAGED, Remote::pack));
    mailbox.begin(&call.signature, Some(announcement), operands.timeout);

    let stages = [call.fed != 0 && input.is_none(), false];
    let store = store_for(whole.bytes, overwrites_input);
    let start = race.as_ref().filter(|race| race.is_on()).map(|_| Instant::now());
    let delay = start.map(|_| Duration::ZERO);
    let mut pair = Pair { call, operands, mailbox, me, peer: 1 - me, stages, store, delay };
    // SAFETY: passed on to the caller.
    let outcome = unsafe { pair.exchange(announcement) };
    if let Some(race) = race {
        if pair.stages[0] && !stages[0] {
            race.concede();
        }
        let timing = start.zip(pair.delay).map(|(start, delay)| (start, start.elapsed() - delay));
        race.count(timing, call.bytes);
    }
    match (&outcome, output) {
        (Ok(()), _) => mailbox.end(),
        (Err(_), Some(_)) => mailbox.group.lanes().heap().quarantine(whole),
        (Err(_), None) => {}
    }
    outcome
}

impl Pair<'_> {
    unsafe fn exchange(&mut self, mut ours: [u64; 2]) -> Result<()> {
        let (call, peer, piece) = (self.call, self.peer, self.mailbox.group.areas.inbox_bytes);
        let first = 0..call.bytes.min(piece);
        // SAFETY: passed on to the caller; all ranges lie within a block.
        unsafe {
            self.offer(first.clone());
            self.meet()?;
            let theirs = self.mailbox.announced(peer);
            self.stages[1] = call.feeding != 0 && theirs[0] == STAGED;
            let [mut source, target] = self.locate(theirs)?;
            if self.shares(ours, theirs) {
                self.share([source, target].map(|it| it.and_then(Location::near)));
                return self.part();
            }
            if call.signature.in_place && self.stages != [true; 2] {
                // One had counted on sharing. Its input cannot be read while its result replaces it.
                (self.stages, source, ours) = ([true; 2], None, [STAGED; 2]);
                self.next_piece(first.clone())?;
            }
            let is_copied_first =
                matches!(source, Some(Location::Far(..))) && call.reducer.is_some();
            let piece =
                if self.stages != [false; 2] || is_copied_first { piece } else { call.bytes };
            let mut range = 0..call.bytes.min(piece);
            self.copy_own(first.end..range.end);
            loop {
                self.take(source, range.clone())?;
                if range.end == call.bytes {
                    break;
                }
                range = range.end..call.bytes.min(range.end + piece);
                if self.stages != [false; 2] {
                    self.next_piece(range.clone())?;
                }
            }
            if source.is_some() || ours[0] != STAGED { self.part() } else { Ok(()) }
        }
    }

    /// Where the peer's input for us is, and its output, unless it keeps them to itself.
    fn locate(&self, [input, output]: [u64; 2]) -> Result<[Option<Location>; 2]> {
        let locate = |key, offset| {
            let key = Remote::unpack(key).map(|key| key.plus(offset));
            key.map(|key| self.mailbox.locate(self.peer, key, self.call.bytes)).transpose()
        };
        Ok([locate(input, self.me * self.call.input_stride)?, locate(output, 0)?])
    }

    /// Whether each makes half of the result. Both ranks come to the same answer.
    fn shares(&self, ours: [u64; 2], theirs: [u64; 2]) -> bool {
        let is_in_heap = |key| Remote::unpack(key).is_some_and(|it| it == Remote::host(it.offset));
        let call = self.call;
        let needed = |keys: [u64; 2], member: usize| {
            let [input, output] = keys.map(is_in_heap);
            (input || !call.task.has_input(member as u32))
                && (output || !call.task.has_output(member as u32))
        };
        call.bytes >= shared_from(call.task.pattern)
            && needed(ours, self.me)
            && needed(theirs, self.peer)
    }

    /// Our side of a round, in which `range` of our input is staged, if it has to be.
    unsafe fn offer(&mut self, range: Range<usize>) {
        let (call, peer, bytes) = (self.call, self.peer, range.len());
        if self.stages[0] {
            let from = call.input_for(peer, self.operands) + range.start;
            let inbox = self.mailbox.near_inbox(peer, bytes, true);
            let activity = || Activity::Transfer { motion: Motion::Stage, peer: None, bytes };
            let _span = self.mailbox.group.span(activity);
            // SAFETY: the piece fits the inbox, which is ours to write in this round.
            unsafe { symheap_simd::copy(call.isa, from as _, inbox as _, bytes, Store::Cached) };
        }
        self.mailbox.signal_near(peer);
        // SAFETY: passed on to the caller.
        unsafe { self.copy_own(range) };
        self.mailbox.group.ring_near([peer]);
    }

    unsafe fn next_piece(&mut self, range: Range<usize>) -> Result<()> {
        self.mailbox.next_round();
        // SAFETY: passed on to the caller.
        unsafe { self.offer(range) };
        self.mailbox.wait(self.peer)
    }

    /// The first round's wait, whose length says nothing of the call's own speed.
    #[inline(always)]
    fn meet(&mut self) -> Result<()> {
        let start = self.delay.map(|_| Instant::now());
        self.mailbox.wait(self.peer)?;
        self.delay = start.map(|start| start.elapsed());
        Ok(())
    }

    unsafe fn copy_own(&self, range: Range<usize>) {
        let (call, me) = (self.call, self.me);
        let (from, to) = (call.input_for(me, self.operands), call.output_from(me, self.operands));
        if call.copies_own && from != to {
            // SAFETY: the buffers are apart, unless the blocks are the same.
            unsafe { self.copy((me, from), (me, to), range) };
        }
    }

    /// Copies `range` between the blocks at two members' addresses.
    unsafe fn copy(&self, from: (usize, usize), to: (usize, usize), range: Range<usize>) {
        let (group, bytes) = (&self.mailbox.group, range.len());
        if bytes > 0 {
            let _span = group.span(|| group.copying(from.0, to.0, bytes));
            let [from, to] = [from.1, to.1].map(|address| address.wrapping_add(range.start));
            // SAFETY: passed on to the caller.
            unsafe { symheap_simd::copy(self.call.isa, from as _, to as _, bytes, self.store) };
        }
    }

    /// Brings `range` of the peer's input into our output: from `source`, or else from the inbox.
    unsafe fn take(&mut self, source: Option<Location>, range: Range<usize>) -> Result<()> {
        let (call, peer) = (self.call, self.peer);
        if call.feeding == 0 {
            return Ok(());
        }
        let output = call.output_from(peer, self.operands);
        let inbox = self.mailbox.near_inbox(peer, range.len(), false);
        // SAFETY: the peer has offered its block or filled the inbox. If it stages nothing, the inbox
        // is ours for now.
        unsafe {
            let block = match source {
                Some(Location::Near(block)) => block,
                Some(Location::Far(_, key)) => {
                    let address = if call.reducer.is_some() { inbox } else { output + range.start };
                    let to = Span { address, bytes: range.len() };
                    self.mailbox
                        .transfer(peer, Request::Get { from: key.plus(range.start), to })?;
                    if call.reducer.is_none() {
                        return Ok(());
                    }
                    inbox.wrapping_sub(range.start)
                }
                None => inbox.wrapping_sub(range.start),
            };
            match call.reducer {
                Some(_) => self.reduce(block, (output, None), range.clone()),
                None => self.copy((peer, block), (self.me, output), range.clone()),
            }
            if self.stages == [false, true] {
                hand_back(inbox, range.len());
            }
        }
        Ok(())
    }

    /// Reduces `range` of our block and the peer's into one output or two.
    unsafe fn reduce(
        &self,
        theirs: usize,
        (output, second): (usize, Option<usize>),
        range: Range<usize>,
    ) {
        let (call, bytes) = (self.call, range.len());
        let Some(reducer) = call.reducer.filter(|_| bytes > 0) else { return };
        let at = |block: usize| block.wrapping_add(range.start) as *mut u8;
        let mut inputs = [at(theirs).cast_const(); 2];
        inputs[self.me] = at(call.input_for(self.me, self.operands));
        let (output, count) = (at(output), bytes / call.signature.dtype.size());
        let _span = self.mailbox.group.span(|| Activity::Reduce { operands: 2, bytes });
        // SAFETY: passed on to the caller.
        unsafe {
            match second {
                Some(second) => {
                    reducer.reduce_twice(inputs, [output, at(second)], count, self.store)
                }
                None => {
                    reducer.reduce(&inputs, Form::Element, output, Form::Element, count, self.store)
                }
            }
        }
    }

    /// Makes our half of the result, given the addresses of the peer's input and output.
    unsafe fn share(&self, theirs: [Option<usize>; 2]) {
        let (call, me, peer, operands) = (self.call, self.me, self.peer, self.operands);
        let middle = (call.bytes / 2).next_multiple_of(128);
        let half = if me == 0 { 0..middle } else { middle..call.bytes };
        // SAFETY: the peer has lent both, and leaves this half of them and of ours alone.
        unsafe {
            match theirs {
                [Some(source), Some(target)] if !call.has_output => {
                    self.reduce(source, (target, None), half)
                }
                [Some(source), target] if call.reducer.is_some() => {
                    self.reduce(source, (operands.output, target), half)
                }
                [Some(source), _] => self.copy((peer, source), (me, operands.output), half),
                [None, Some(target)] => {
                    self.copy_own(self.mailbox.group.areas.inbox_bytes.min(call.bytes)..call.bytes);
                    self.copy((me, operands.input), (peer, target), half);
                }
                [None, None] => unreachable!("a pair maps each other's heaps"),
            }
        }
    }

    /// Meets once more, so that each knows that the other is done with its buffers.
    fn part(&mut self) -> Result<()> {
        self.mailbox.confirm(self.peer)?;
        self.mailbox.next_round();
        self.mailbox.signal(self.peer)?;
        self.mailbox.wait(self.peer)
    }
}
