//! Checks a dispatch or a combine, and hands it to the host or to the GPU.

use std::sync::Mutex;

use symheap_core::{Result, lock};
use symheap_ops::Kind;
use symheap_ops::device::{DeviceExperts, Launching};
use symheap_ops::experts::{Half, Halves, HostExperts, Shape};

use super::operands::{RawBatches, RawTokens};
use super::{Experts, check};
use crate::team::Calls;
use crate::{RawSlice, Stream, Team, Window};

enum Engine {
    /// The window is its workspace.
    Host {
        experts: Box<HostExperts>,
        _window: Window<u8>,
    },
    Device(DeviceExperts),
}

impl Engine {
    fn on_host(team: &Team, shape: Shape) -> Result<Self> {
        let group = team.group();
        let window = team.window(HostExperts::workspace_bytes(&shape, group.layout()))?;
        let isa = team.options().isa;
        // SAFETY: a window is cleared, reached and leased, and this one is kept for the experts.
        let experts = unsafe { HostExperts::new(group.clone(), isa, shape, window.offset()) };
        let experts = Box::new(experts.map_err(|error| group.fail(error))?);
        Ok(Self::Host { experts, _window: window })
    }
}

/// What only the call whose turn it is may touch.
pub struct State {
    engine: Engine,
    /// The call whose send half awaits its receive half.
    open: Option<Kind>,
    /// Those of the last dispatch.
    tokens: Option<usize>,
}

impl State {
    /// All members call it, with the shape that they have agreed on.
    pub fn new(team: &Team, shape: Shape) -> Result<Mutex<Self>> {
        let engine = match team.device_if_used()? {
            Some(device) => Engine::Device(team.experts_on(device, &shape)?),
            None => Engine::on_host(team, shape)?,
        };
        Ok(Mutex::new(Self { engine, open: None, tokens: None }))
    }

    /// Notes the call, unless it is out of turn.
    fn enter(&mut self, kind: Kind, half: Half) -> Result<(), String> {
        match (self.open, half) {
            (Some(open), _) if open != kind || half != Half::Receive => {
                Err(format!("the send half of a {open} is open; call `{open}_receive` first"))
            }
            (None, Half::Receive) => Err(format!("nothing was sent; call `{kind}_send` first")),
            _ => {
                self.open = (half == Half::Send).then_some(kind);
                Ok(())
            }
        }
    }
}

impl Experts {
    /// # Safety
    /// As for `dispatch_raw`.
    pub(super) unsafe fn dispatch_checked(
        &self,
        calls: &mut Calls,
        (tokens, batches): (Option<RawTokens>, Option<RawBatches>),
        stream: Option<Stream>,
    ) -> Result<()> {
        const KIND: Kind = Kind::Dispatch;
        let (shape, local) = (&self.shape, self.local().len());
        let refuse = |reason| self.team.refusal(KIND, reason);
        let send = tokens.map(|it| check::tokens(shape, &it)).transpose().map_err(refuse)?;
        let receive = batches.map(|it| check::batches(shape, local, &it));
        let receive = receive.transpose().map_err(refuse)?;
        let call = Halves { send, receive, timeout: self.team.timeout() };
        let [a, b, c] = tokens.map_or([None; 3], |it| [Some(it.values), Some(it.ids), it.scales]);
        let [d, e, f, g] =
            batches.map_or([None; 4], |it| [Some(it.rows), Some(it.counts), it.scales, it.sources]);
        let launching = self.launching(KIND, (&[a, b, c, d, e, f, g], 3), stream)?;
        let state = &mut *lock(&self.state);
        state.enter(KIND, call.half()).map_err(refuse)?;
        state.tokens = send.map(|tokens| tokens.count).or(state.tokens);
        // SAFETY: lengths, overlaps and the order of halves are checked; the rest is the caller's.
        unsafe {
            match (&mut state.engine, launching) {
                (Engine::Host { experts, .. }, _) => calls.session.dispatch(experts, &call),
                (Engine::Device(experts), Some(launching)) => {
                    calls.session.dispatch_on_device(experts, &call, launching)
                }
                (Engine::Device(_), None) => unreachable!("a handle keeps its kind of memory"),
            }
        }
    }

    /// `sums` are the weights and the output.
    ///
    /// # Safety
    /// As for `dispatch_raw`.
    pub(super) unsafe fn combine_checked(
        &self,
        calls: &mut Calls,
        (rows, sums): (Option<RawSlice>, Option<[RawSlice; 2]>),
        stream: Option<Stream>,
    ) -> Result<()> {
        const KIND: Kind = Kind::Combine;
        let (shape, state) = (&self.shape, &mut *lock(&self.state));
        let refuse = |reason| self.team.refusal(KIND, reason);
        let unrouted = || refuse("it has no routes to go back by; dispatch first".to_owned());
        let count = state.tokens.ok_or_else(unrouted)?;
        let send = rows.map(|it| check::results(shape, it)).transpose().map_err(refuse)?;
        let receive = sums.map(|it| check::sums(shape, count, it)).transpose().map_err(refuse)?;
        let call = Halves { send, receive, timeout: self.team.timeout() };
        let [weights, output] = sums.map_or([None; 2], |sums| sums.map(Some));
        let launching = self.launching(KIND, (&[rows, weights, output], 2), stream)?;
        state.enter(KIND, call.half()).map_err(refuse)?;
        // SAFETY: lengths, overlaps and the order of halves are checked; the rest is the caller's.
        unsafe {
            match (&mut state.engine, launching) {
                (Engine::Host { experts, .. }, _) => calls.session.combine(experts, &call),
                (Engine::Device(experts), Some(launching)) => {
                    calls.session.combine_on_device(experts, &call, launching)
                }
                (Engine::Device(_), None) => unreachable!("a handle keeps its kind of memory"),
            }
        }
    }

    /// How the call runs on the GPU, once it is sure that it can use its buffers there or here.
    fn launching(
        &self,
        kind: Kind,
        (buffers, first_output): (&[Option<RawSlice>], usize),
        stream: Option<Stream>,
    ) -> Result<Option<Launching>> {
        check::apart(buffers, first_output).map_err(|reason| self.team.refusal(kind, reason))?;
        let launching = self.team.launching(kind, stream)?;
        let reach = |&data| self.team.expect_reachable(kind, data, launching.as_ref());
        buffers.iter().flatten().try_for_each(reach).map(|()| launching)
    }
}
