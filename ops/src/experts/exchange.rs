//! The signals of dispatches and combines on the host, each of which is one *exchange*.
//!
//! A rank announces an exchange to every member once its data is in place, and receives only when
//! all have announced it. It opens the next exchange after that, so whoever comes back to a side
//! knows that all have finished with it. The team's own signals could not do this, as other calls
//! use them between the halves.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use symheap_core::{Remote, Request, Result, Span, Ticket};

use super::areas::Areas;
use super::{Half, Shape};
use crate::group::{Awaited, Group, WORD, Wait};
use crate::header::{HEADER_WORDS, Header, Kind};
use crate::mailbox::{Location, Mailbox};
use crate::signal::Head;

/// Less is copied sooner than its readers can say that they have read it.
const LEAST_LENT_BYTES: usize = 16 << 10;

pub struct Exchange {
    pub group: Arc<Group>,
    pub areas: Areas,
    /// Of the workspace, in every member's heap.
    offset: usize,
    /// Of each member's workspace, if that is mapped.
    addresses: Vec<Option<usize>>,
    number: u64,
    /// Of the call that sent.
    header: Header,
    /// What near members read where it is: the offset in our heap, and the bytes.
    loan: Option<[usize; 2]>,
    /// Where each member's loan is in this process.
    borrowed: Vec<Option<usize>>,
    /// The last put to each member that a link may still have.
    forwarded: Vec<Cell<Option<Ticket>>>,
}

impl Exchange {
    /// # Safety
    /// As for `HostExperts::new`.
    pub unsafe fn new(group: Arc<Group>, shape: &Shape, offset: usize) -> Result<Self> {
        let areas = Areas::new(shape, group.layout());
        let address = |member| {
            group.lanes().address(group.rank_of(member), offset, areas.total(), Duration::ZERO)
        };
        let addresses = (0..shape.size).map(address).collect::<Result<_>>()?;
        let (header, borrowed) = (Header::default(), vec![None; shape.size]);
        let forwarded = vec![Cell::new(None); shape.size];
        Ok(Self {
            group,
            areas,
            offset,
            addresses,
            number: 0,
            header,
            loan: None,
            borrowed,
            forwarded,
        })
    }

    pub fn side(&self) -> usize {
        (self.number % 2) as usize
    }

    /// The address of `at` in our own workspace.
    pub fn local(&self, at: usize) -> usize {
        self.group.lanes().heap().base() + self.offset + at
    }

    /// The address of `at` in a member's workspace, if that is mapped.
    pub fn mapped(&self, member: usize, at: usize) -> Option<usize> {
        self.addresses[member].map(|address| address + at)
    }

    /// Where `at` of a workspace is in its heap.
    pub fn in_heap(&self, at: usize) -> usize {
        self.offset + at
    }

    pub fn is_far(&self, member: usize) -> bool {
        self.addresses[member].is_none()
    }

    pub fn near_peers(&self) -> impl Iterator<Item = usize> + Clone {
        self.group.peers().filter(|&peer| !self.is_far(peer))
    }

    /// Starts a call, and the next exchange unless the call only receives.
    pub fn begin(
        &mut self,
        mailbox: &mut Mailbox,
        (shape, kind, half): (&Shape, Kind, Half),
        timeout: Duration,
    ) {
        let signature = shape.signature(kind, half);
        mailbox.begin(&signature, None, timeout);
        if half != Half::Both {
            mailbox.defer_check_of_posts();
        }
        if half != Half::Receive {
            self.header = Header::new(self.group.completed() + 1, &signature);
            (self.number, self.loan) = (self.number + 1, None);
        }
    }

    /// Lets near members read `span` until the call ends, if they can and that pays.
    pub fn try_lend(&mut self, span: Span) -> bool {
        let offset = self.group.lanes().heap().offset_of(span.address);
        self.loan = offset.filter(|_| span.bytes >= LEAST_LENT_BYTES).map(|at| [at, span.bytes]);
        self.loan.is_some()
    }

    /// Starts to copy `bytes` of our workspace to a member's. We write there again only after the
    /// member has them, so only the exchange's end waits for that.
    pub fn forward(&self, member: usize, from: usize, to: usize, bytes: usize) -> Result<()> {
        let from = Span { address: self.local(from), bytes };
        let ticket =
            self.post(member, Request::Put { from, to: Remote::host(self.in_heap(to)) })?;
        self.forwarded[member].set(ticket);
        Ok(())
    }

    fn post(&self, member: usize, request: Request) -> Result<Option<Ticket>> {
        let rank = self.group.rank_of(member);
        let _span = self.group.span(|| self.group.requesting(member, &request));
        // SAFETY: both sides are leased workspace, and ours stays mapped until the link is closed.
        unsafe { self.group.lanes().post(rank, request, Duration::ZERO) }
    }

    /// The head at `at` of the workspace of a member that is mapped.
    fn head(&self, member: usize, at: usize) -> Option<&Head> {
        // SAFETY: the lease keeps workspaces in place, they start with heads, and heads are atomics.
        self.mapped(member, at).map(|address| unsafe { &*(address as *const Head) })
    }

    fn own_head(&self, at: usize) -> &Head {
        self.head(self.group.me(), at).expect("a rank maps its own heap")
    }

    /// Tells `member` that all that we have for it is in place, or on its way ahead of this.
    pub fn announce(&self, member: usize) -> Result<()> {
        let ([a, b, c, d], [offset, bytes]) = (self.header.0, self.loan.unwrap_or_default());
        let words = [a, b, c, d, offset as u64, bytes as u64];
        let at = self.areas.head(self.side(), self.group.me());
        if let Some(head) = self.head(member, at) {
            head.post(self.number, &words);
        } else {
            let outgoing = self.areas.outgoing_head(self.side(), member);
            self.own_head(outgoing).post(self.number, &words);
            self.forward(member, outgoing + WORD, at + WORD, size_of_val(&words))?;
            let to = Remote::host(self.in_heap(at));
            self.post(member, Request::Signal { to, value: self.number })?;
        }
        self.group.ring([member]);
        Ok(())
    }

    /// Waits until every peer has announced this exchange, in the same call as we did.
    pub fn await_all(&mut self, mailbox: &Mailbox, timeout: Duration) -> Result<()> {
        for peer in self.group.peers() {
            let head = self.own_head(self.areas.head(self.side(), peer));
            // After a disagreement on another call, a long wait finds that in the histories.
            let has_come = || head.has(self.number) && head.read(0) == [self.header.sequence()];
            self.wait(peer, timeout, has_come)?;
            let (theirs, [offset, bytes]) = (Header(head.read(0)), head.read(HEADER_WORDS));
            if theirs != self.header {
                let ours = (self.group.lanes().rank(), self.header);
                return Err(Header::mismatch([ours, (self.group.rank_of(peer), theirs)]));
            }
            self.borrowed[peer] = None;
            if bytes > 0
                && let Location::Near(at) =
                    mailbox.in_heap(peer, offset as usize, bytes as usize)?
            {
                self.borrowed[peer] = Some(at);
            }
        }
        Ok(())
    }

    /// The address of what `member` has lent us, once it has announced the exchange.
    pub fn borrowed(&self, member: usize) -> Option<usize> {
        self.borrowed[member]
    }

    fn wait(&self, member: usize, timeout: Duration, is_ready: impl Fn() -> bool) -> Result<()> {
        let operation = self.header.kind().map_or("", Kind::name);
        let wait = Wait { operation, awaited: Awaited::InCall(member), timeout };
        self.group.wait(wait, || Ok(is_ready()))
    }

    /// After receiving: gives back what we borrowed, and waits for what we lent.
    pub fn settle_loans(&self, mailbox: &Mailbox, timeout: Duration) -> Result<()> {
        for lender in self.group.peers().filter(|&peer| self.borrowed[peer].is_some()) {
            mailbox.confirm(lender)?;
            if let Some(receipt) = self.head(lender, self.areas.receipt(self.group.me())) {
                receipt.post(self.number, &[]);
            }
            self.group.ring([lender]);
        }
        self.near_peers().filter(|_| self.loan.is_some()).try_for_each(|reader| {
            let receipt = self.own_head(self.areas.receipt(reader));
            self.wait(reader, timeout, || receipt.has(self.number))
        })
    }

    /// Ends a call, once no link reads the caller's memory. At an exchange's end the links have also
    /// taken all that is for a slow member, since the process may exit next.
    pub fn end(&self, mailbox: &mut Mailbox, half: Half) -> Result<()> {
        for (member, ticket) in self.forwarded.iter().enumerate().filter(|_| half != Half::Send) {
            ticket.take().inspect(|&ticket| mailbox.adopt(member, ticket));
        }
        mailbox.drain()?;
        if half == Half::Send && !self.group.layout().all_mapped {
            self.group.lanes().hand_over();
        }
        mailbox.end();
        Ok(())
    }
}
