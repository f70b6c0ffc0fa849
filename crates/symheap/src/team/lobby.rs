//! What a world's teams share, above all the lobby where the members of a new team meet.
//!
//! The lobby spans the world, carries only short messages and never fails, so making a team
//! involves nobody else and does not depend on the health of any other team.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use symheap_core::{DType, Deadline, Error, Rank, Result, decode_error, encode_error};
use symheap_ops::{
    Awaited, Group, Layout, Letter, Messages, NOTICE, Options, Receipt, Wait, digest,
};

use super::agree::Words;

const OPERATION: &str = "making a team";

pub struct Context {
    pub options: Options,
    lobby: Arc<Group>,
    messages: Messages,
    /// For each rank, the lowest rank whose heap it maps.
    domains: Vec<Rank>,
    attempts: Mutex<HashMap<u64, u64>>,
}

/// One slot of the lobby's rings, so that it arrives whole or not at all.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Note {
    words: Words,
    has_failed: u64,
    error: [u8; NOTICE - 32],
}

impl Context {
    pub fn new(lobby: Arc<Group>, domains: Vec<Rank>, options: Options) -> Self {
        let messages = Messages::new(lobby.clone(), options.first_count);
        Self { options, lobby, messages, domains, attempts: Mutex::default() }
    }

    pub fn layout(&self, members: &[Rank]) -> Layout {
        let domain = |rank: &Rank| self.domains[rank.index()];
        let all_mapped = members.iter().all(|rank| domain(rank) == domain(&members[0]));
        Layout { size: members.len(), all_mapped, ..*self.lobby.layout() }
    }

    /// A tag for the next try at `occasion`, so that it never meets the notes of an earlier one.
    pub fn next_attempt(&self, occasion: u64) -> u64 {
        let mut attempts = self.attempts.lock().unwrap_or_else(PoisonError::into_inner);
        let attempt = attempts.entry(occasion).or_default();
        *attempt += 1;
        digest([occasion, *attempt])
    }

    /// Every member's words, or the error of the first member that has one.
    pub fn exchange(
        &self,
        members: &[Rank],
        tag: u64,
        mine: Result<Words>,
        timeout: Duration,
    ) -> Result<Vec<Words>> {
        let mut own: Note = bytemuck::Zeroable::zeroed();
        match &mine {
            Ok(words) => own.words = *words,
            Err(error) => {
                own.has_failed = 1;
                encode_error(self.lobby.lanes().rank(), error, &mut own.error);
            }
        }
        let mut notes = vec![own; members.len()];
        let letter = |note: *const Note| Letter {
            tag,
            dtype: DType::U8,
            address: note as usize,
            bytes: size_of::<Note>(),
            timeout,
        };
        let mut open = Vec::with_capacity(2 * members.len());
        for (rank, note) in members.iter().zip(&mut notes) {
            // SAFETY: the notes stay as they are until each receipt has ended or is cancelled.
            let receipts = unsafe {
                [
                    self.messages.send(rank.index(), letter(&own)),
                    self.messages.receive(Some(rank.index()), letter(std::ptr::from_mut(note))),
                ]
            };
            open.extend(receipts.map(|receipt| (*rank, receipt)));
        }
        let waited = self.wait_for_all(&mut open, Deadline::after(timeout));
        open.iter().for_each(|&(_, receipt)| drop(self.messages.cancel(receipt)));
        // A member's own report explains more than its absence does.
        match members.iter().zip(&notes).find(|(_, note)| note.has_failed != 0) {
            Some((&rank, note)) => Err(decode_error(rank, &note.error)),
            None => waited.map(|()| notes.iter().map(|note| note.words).collect()),
        }
    }

    /// Leaves the receipts that have not ended in `open`.
    fn wait_for_all(&self, open: &mut Vec<(Rank, Receipt)>, deadline: Deadline) -> Result<()> {
        while let Some(&(rank, receipt)) = open.last() {
            let wait = Wait {
                operation: OPERATION,
                awaited: Awaited::Only(rank.index()),
                timeout: deadline.remaining(),
            };
            match self.lobby.wait(wait, || Ok(self.messages.poll(receipt)?.is_some())) {
                Err(Error::Timeout { .. }) => {
                    open.retain(|&(_, receipt)| self.messages.poll(receipt) == Ok(None));
                    let mut missing: Vec<Rank> = open.iter().map(|&(rank, _)| rank).collect();
                    missing.sort();
                    missing.dedup();
                    return Err(deadline.error(self.lobby.lanes().rank(), OPERATION, missing));
                }
                waited => waited?,
            }
            open.pop();
        }
        Ok(())
    }
}
