//! Atomic changes to a window's elements, and waits for them.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU32, AtomicU64};

use symheap_core::{AtomicOp, Error, Rank, Request, Result, Word};
use symheap_ops::{Awaited, Wait};

use super::{InFlight, Window};
use crate::{Atomic, Pending};

const WAIT: &str = "a wait-until";

/// What [`Window::wait_until`] waits for an element to be.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Until<T> {
    value: T,
    accepted: [Ordering; 2],
    writer: Option<Rank>,
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident: $accepted:expr;)+) => {$(
        $(#[$doc])*
        pub fn $name(value: T) -> Self {
            Self { value, accepted: $accepted, writer: None }
        }
    )+};
}

impl<T: Atomic> Until<T> {
    comparisons! {
        /// `== value`.
        equal: [Equal, Equal];
        /// `!= value`.
        not_equal: [Less, Greater];
        /// `> value`.
        above: [Greater, Greater];
        /// `>= value`.
        at_least: [Greater, Equal];
        /// `< value`.
        below: [Less, Less];
        /// `<= value`.
        at_most: [Less, Equal];
    }

    /// Says which member will write the element, so that the wait ends as soon as that one leaves,
    /// and a timeout names it alone.
    pub fn from(self, writer: impl Into<Rank>) -> Self {
        Self { writer: Some(writer.into()), ..self }
    }

    fn holds_for(&self, found: T) -> bool {
        self.accepted.contains(&found.cmp(&self.value))
    }
}

/// Atomics. Each returns the element's previous value, and wakes the member's waits.
impl<T: Atomic> Window<T> {
    /// Adds `value` to an element on a member, wrapping.
    pub fn fetch_add(&self, on: impl Into<Rank>, index: usize, value: T) -> Result<T> {
        self.update(on.into(), index, AtomicOp::Add(value.to_word()))
    }

    /// Replaces an element on a member.
    pub fn swap(&self, on: impl Into<Rank>, index: usize, value: T) -> Result<T> {
        self.update(on.into(), index, AtomicOp::Swap(value.to_word()))
    }

    /// Replaces an element on a member with `new`, if it is `expected`.
    pub fn compare_swap(
        &self,
        on: impl Into<Rank>,
        index: usize,
        expected: T,
        new: T,
    ) -> Result<T> {
        self.update(
            on.into(),
            index,
            AtomicOp::CompareSwap { expected: expected.to_word(), new: new.to_word() },
        )
    }

    /// Starts a [`fetch_add`](Self::fetch_add).
    pub fn start_fetch_add(&self, on: impl Into<Rank>, index: usize, value: T) -> Pending<T> {
        self.start_update(on.into(), index, AtomicOp::Add(value.to_word()))
    }

    /// Starts a [`swap`](Self::swap).
    pub fn start_swap(&self, on: impl Into<Rank>, index: usize, value: T) -> Pending<T> {
        self.start_update(on.into(), index, AtomicOp::Swap(value.to_word()))
    }

    /// Starts a [`compare_swap`](Self::compare_swap).
    pub fn start_compare_swap(
        &self,
        on: impl Into<Rank>,
        index: usize,
        expected: T,
        new: T,
    ) -> Pending<T> {
        self.start_update(
            on.into(),
            index,
            AtomicOp::CompareSwap { expected: expected.to_word(), new: new.to_word() },
        )
    }

    /// Waits until an element on this rank meets a condition, and returns it.
    ///
    /// A timeout fails nothing. The wait also ends, and fails the team, if a member is killed, or
    /// if the [writer](Until::from), or else every other member, has left.
    pub fn wait_until(&self, index: usize, until: Until<T>) -> Result<T> {
        let (team, mut found) = (&self.team, None);
        let writer = until.writer.map(|writer| team.member(WAIT, writer)).transpose()?;
        self.aim(WAIT, team.rank(), true)?;
        self.locate(WAIT, index, 1)?;
        let wait = Wait {
            operation: WAIT,
            awaited: writer.map_or(Awaited::Anyone, Awaited::Member),
            timeout: team.timeout(),
        };
        let waited = team.group().wait(wait, || {
            found = Some(self.load(index)).filter(|&value| until.holds_for(value));
            Ok(found.is_some())
        });
        match waited {
            Ok(()) => Ok(found.unwrap_or_default()),
            Err(error @ Error::Timeout { .. }) if team.status().is_ok() => Err(error),
            Err(error) => Err(team.group().fail(error)),
        }
    }

    /// The element on this rank, if it meets the condition now.
    pub fn test(&self, index: usize, until: Until<T>) -> Result<Option<T>> {
        self.locate(WAIT, index, 1)?;
        Ok(Some(self.load(index)).filter(|&value| until.holds_for(value)))
    }

    #[inline]
    fn load(&self, index: usize) -> T {
        assert!(index < self.len);
        let element = self.as_ptr().wrapping_add(index);
        // SAFETY: the element is mapped, and aligned to its size.
        T::from_word(unsafe {
            match size_of::<T>() {
                4 => AtomicU32::from_ptr(element.cast()).load(Acquire).into(),
                _ => AtomicU64::from_ptr(element.cast()).load(Acquire),
            }
        })
    }

    #[inline]
    fn update(&self, on: Rank, index: usize, op: AtomicOp) -> Result<T> {
        let mut previous = 0;
        // SAFETY: `previous` outlives the landing.
        self.team.land(unsafe { self.post_update(on, index, op, &raw mut previous) }?)?;
        Ok(T::from_word(previous))
    }

    fn start_update(&self, on: Rank, index: usize, op: AtomicOp) -> Pending<T> {
        let mut previous = Box::new(0);
        // SAFETY: the box stays in place, and the task owns it until the request has landed.
        let posted = unsafe { self.post_update(on, index, op, &raw mut *previous) };
        let window = self.clone();
        self.team.start_landing(Box::default(), posted, move |value| {
            *value = T::from_word(*previous);
            drop(window);
        })
    }

    /// # Safety
    /// `previous` stays valid until the request has landed.
    #[inline]
    unsafe fn post_update(
        &self,
        on: Rank,
        index: usize,
        op: AtomicOp,
        previous: *mut u64,
    ) -> Result<Option<InFlight>> {
        const OPERATION: &str = "an atomic";
        let (member, to) = (self.aim(OPERATION, on, true)?, self.locate(OPERATION, index, 1)?);
        let word = if size_of::<T>() == 4 { Word::Four } else { Word::Eight };
        let request = Request::Atomic { to, word, op, previous: previous as usize };
        // SAFETY: the element lies within the window; the rest is the caller's promise.
        let in_flight = unsafe { self.team.post_request(OPERATION, member, request) }?;
        self.team.group().ring([member]);
        Ok(in_flight)
    }
}
