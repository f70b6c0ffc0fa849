//! A strict `Link` over Unix sockets, for peers that cannot be mapped.
//!
//! It reads a put's bytes only when their turn comes, some time after they were posted, wakes
//! nobody, and aborts on any access outside exposed memory.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, OnceLock, RwLock};

use symheap_core::{AtomicOp, Fault, Link, Rank, Remote, Request, Span, Ticket, Word};

/// The offset and addresses of each exposed chunk; `None` once the link is closed.
type Exposed = RwLock<Option<Vec<(usize, Span)>>>;

/// A verb, an offset, a length and two operands. A put's bytes follow.
type Order = [u64; 5];

const PUT: u64 = 0;
const GET: u64 = 1;
const SIGNAL: u64 = 2;
const ADD: u64 = 3;
const SWAP: u64 = 4;
const COMPARE_SWAP: u64 = 5;

pub struct SocketLink {
    name: String,
    exposed: Arc<Exposed>,
    peers: OnceLock<Vec<Arc<Peer>>>,
}

#[derive(Default)]
struct Peer {
    queue: Mutex<Queue>,
    changed: Condvar,
}

/// Local memory is touched only under this lock, and only until the peer is cut.
#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    posted: u64,
    completed: u64,
    is_cut: bool,
    is_broken: bool,
}

impl SocketLink {
    pub fn new() -> Self {
        let name = format!("symheap-test-link-{}-{}", std::process::id(), fastrand::u64(..));
        let listener =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let exposed = Arc::new(RwLock::new(Some(Vec::new())));
        let served = exposed.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let served = served.clone();
                std::thread::spawn(move || serve(stream, &served));
            }
        });
        Self { name, exposed, peers: OnceLock::new() }
    }

    fn peer(&self, rank: Rank) -> &Peer {
        &self.peers.get().expect("a request before `connect`")[rank.index()]
    }
}

// SAFETY: one thread per peer carries out its requests in order, and see `Queue`.
unsafe impl Link for SocketLink {
    fn name(&self) -> &'static str {
        "test"
    }

    fn address(&self) -> Vec<u8> {
        self.name.clone().into_bytes()
    }

    fn connect(&self, addresses: &[Vec<u8>]) -> Result<(), Fault> {
        let open = |name| {
            let stream =
                UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
            let peer = Arc::new(Peer::default());
            let driven = peer.clone();
            std::thread::spawn(move || {
                while driven.carry_out_next(&stream).is_ok() {}
                driven.queue.lock().unwrap().is_broken = true;
                driven.changed.notify_all();
            });
            peer
        };
        assert!(self.peers.set(addresses.iter().map(open).collect()).is_ok());
        Ok(())
    }

    unsafe fn expose(&self, at: Remote, span: Span) -> Result<(), Fault> {
        self.exposed.write().unwrap().iter_mut().for_each(|chunks| chunks.push((at.offset, span)));
        Ok(())
    }

    unsafe fn post(&self, rank: Rank, request: Request) -> Result<Ticket, Fault> {
        let peer = self.peer(rank);
        let mut queue = peer.queue.lock().unwrap();
        queue.requests.push_back(request);
        queue.posted += 1;
        peer.changed.notify_all();
        Ok(Ticket(queue.posted))
    }

    fn is_complete(&self, rank: Rank, ticket: Ticket) -> Result<bool, Fault> {
        let queue = self.peer(rank).queue.lock().unwrap();
        match queue.completed >= ticket.0 {
            false if queue.is_cut || queue.is_broken => {
                Err(Fault::new(format!("reach rank {rank}"), "the link is down"))
            }
            is_complete => Ok(is_complete),
        }
    }

    fn cut(&self, rank: Rank) {
        self.peer(rank).cut();
    }

    fn close(&self) {
        self.peers.get().into_iter().flatten().for_each(|peer| peer.cut());
        *self.exposed.write().unwrap() = None;
    }
}

impl Peer {
    fn cut(&self) {
        self.queue.lock().unwrap().is_cut = true;
    }

    fn carry_out_next(&self, mut stream: &UnixStream) -> io::Result<()> {
        let idle = |queue: &mut Queue| queue.requests.is_empty() || queue.is_cut;
        let mut queue = self.changed.wait_while(self.queue.lock().unwrap(), idle).unwrap();
        let request = queue.requests.pop_front().unwrap();
        let (order, answer) = order_for(request);
        let mut bytes: Vec<u8> = order.into_iter().flat_map(u64::to_ne_bytes).collect();
        if let Request::Put { from, .. } = request {
            // SAFETY: the request is neither complete nor cut.
            bytes.extend_from_slice(unsafe {
                std::slice::from_raw_parts(from.address as *const u8, from.bytes)
            });
        }
        drop(queue);

        stream.write_all(&bytes)?;
        bytes.resize(1 + answer.map_or(0, |answer| answer.bytes), 0);
        stream.read_exact(&mut bytes)?;
        let mut queue = self.queue.lock().unwrap();
        if let Some(answer) = answer.filter(|_| !queue.is_cut) {
            // SAFETY: as above.
            unsafe { std::ptr::copy(bytes[1..].as_ptr(), answer.address as *mut u8, answer.bytes) };
        }
        queue.completed += u64::from(!queue.is_cut);
        self.changed.notify_all();
        Ok(())
    }
}

/// What goes on the wire, and where the answer belongs.
fn order_for(request: Request) -> (Order, Option<Span>) {
    match request {
        Request::Put { from, to } => ([PUT, to.offset as u64, from.bytes as u64, 0, 0], None),
        Request::Get { from, to } => ([GET, from.offset as u64, to.bytes as u64, 0, 0], Some(to)),
        Request::Signal { to, value } => ([SIGNAL, to.offset as u64, 8, value, 0], None),
        Request::Atomic { to, word, op, previous } => {
            let (verb, a, b) = match op {
                AtomicOp::Add(value) => (ADD, value, 0),
                AtomicOp::Swap(value) => (SWAP, value, 0),
                AtomicOp::CompareSwap { expected, new } => (COMPARE_SWAP, expected, new),
            };
            let bytes = if word == Word::Four { 4 } else { 8 };
            ([verb, to.offset as u64, bytes, a, b], Some(Span { address: previous, bytes: 8 }))
        }
    }
}

fn serve(mut stream: UnixStream, exposed: &Exposed) -> io::Result<()> {
    loop {
        let mut raw = [0; size_of::<Order>()];
        stream.read_exact(&mut raw)?;
        let [verb, offset, bytes, a, b]: Order =
            std::array::from_fn(|at| u64::from_ne_bytes(raw.as_chunks().0[at]));
        let (offset, bytes) = (offset as usize, bytes as usize);
        let mut payload = vec![0; if verb == PUT { bytes } else { 0 }];
        stream.read_exact(&mut payload)?;

        let exposed = exposed.read().unwrap();
        let chunks = exposed.as_ref().ok_or(io::ErrorKind::ConnectionAborted)?;
        let (last_offset, last) = chunks[chunks.len() - 1];
        if offset + bytes > last_offset + last.bytes || (verb >= SIGNAL && offset % bytes != 0) {
            eprintln!("test link: {bytes} bytes at {offset} are not exposed, or not aligned");
            std::process::abort();
        }
        let address = (chunks[0].1.address + offset) as *mut u8;
        macro_rules! update {
            ($atomic:ty) => {{
                let word = <$atomic>::from_ptr(address.cast());
                u64::from(match verb {
                    ADD => word.fetch_add(a as _, SeqCst),
                    COMPARE_SWAP => word
                        .compare_exchange(a as _, b as _, SeqCst, SeqCst)
                        .unwrap_or_else(|found| found),
                    _ => word.swap(a as _, SeqCst),
                })
            }};
        }
        let mut answer = vec![0];
        // SAFETY: the range is exposed, and chunks are adjacent.
        unsafe {
            match verb {
                PUT => std::ptr::copy(payload.as_ptr(), address, bytes),
                GET => answer.extend_from_slice(std::slice::from_raw_parts(address, bytes)),
                SIGNAL => _ = update!(AtomicU64),
                _ => answer.extend(
                    if bytes == 4 { update!(AtomicU32) } else { update!(AtomicU64) }.to_ne_bytes(),
                ),
            }
        }
        // Answered before the link can close, so that a request that took effect is known to have.
        stream.write_all(&answer)?;
    }
}
