//! Two ends of the link in one process.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use symheap_core::{Deadline, Driver, Fault, Link, QpType, Rank, Remote, Request, Span, Ticket};
use symheap_host::HostDriver;
use symheap_tcp::{Place, TcpLink};
use symheap_verbs::{Settings, VerbsLink, survey};

pub const MIB: usize = 1 << 20;

/// Each heap has room for this much, and exposes what it is told to.
const HEAP: usize = 24 * MIB;

pub struct End {
    pub link: VerbsLink,
    pub peer: Rank,
    driver: HostDriver,
    heap: Span,
}

pub fn pair(qp_type: QpType) -> [End; 2] {
    let port = survey(&Settings { qp_type, ..Settings::default() }).unwrap().remove(0);
    let place = Place { interface: Some(Ipv4Addr::LOCALHOST.into()), ..Place::default() };
    let ends = [0, 1].map(|index| {
        let (rank, driver) = (Rank::new(index), HostDriver::new().unwrap());
        let (control, heap) = (Arc::new(TcpLink::new(rank)), driver.reserve(HEAP).unwrap());
        control.listen(&place).unwrap();
        // SAFETY: it was just reserved.
        unsafe { driver.create(heap) }.unwrap();
        let link = VerbsLink::open(rank, 2, port.clone(), control).unwrap();
        End { link, peer: Rank::new(1 - index), driver, heap }
    });
    let addresses = ends.each_ref().map(|end| end.link.address());
    ends.iter().for_each(|end| end.link.connect(&addresses).unwrap());
    ends
}

pub fn at(offset: usize) -> Remote {
    Remote::host(offset)
}

pub fn span<T>(memory: &mut [T]) -> Span {
    Span { address: memory.as_mut_ptr() as usize, bytes: size_of_val(memory) }
}

/// Bytes in which any shift shows.
pub fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

/// Waits without calling the link.
pub fn until(mut has_happened: impl FnMut() -> bool) {
    let deadline = Deadline::after(Duration::from_secs(120));
    while !has_happened() {
        assert!(!deadline.has_passed());
        std::thread::sleep(Duration::from_micros(200));
    }
}

impl End {
    pub fn part(&self, offset: usize, bytes: usize) -> Span {
        assert!(offset + bytes <= HEAP);
        Span { address: self.heap.address + offset, bytes }
    }

    pub fn expose(&self, offset: usize, bytes: usize) {
        // SAFETY: the link is closed before the heap goes.
        unsafe { self.link.expose(at(offset), self.part(offset, bytes)) }.unwrap();
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let to = self.part(offset, bytes.len()).address;
        // SAFETY: both are mapped.
        unsafe { self.driver.copy(bytes.as_ptr() as usize, to, bytes.len()) }.unwrap();
    }

    pub fn read(&self, offset: usize, bytes: usize) -> Vec<u8> {
        let (from, mut copy) = (self.part(offset, bytes).address, vec![0; bytes]);
        // SAFETY: both are mapped.
        unsafe { self.driver.copy(from, span(&mut copy).address, bytes) }.unwrap();
        copy
    }

    pub fn post(&self, request: Request) -> Ticket {
        // SAFETY: each test keeps its memory until the request has ended.
        unsafe { self.link.post(self.peer, request) }.unwrap()
    }

    pub fn finish(&self, ticket: Ticket) -> Result<(), Fault> {
        until(|| self.link.is_complete(self.peer, ticket) != Ok(false));
        self.link.is_complete(self.peer, ticket).map(drop)
    }

    pub fn make(&self, request: Request) -> Result<(), Fault> {
        self.finish(self.post(request))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.link.close();
        // SAFETY: the link has let go of it.
        unsafe { self.driver.release(self.heap) }.unwrap();
    }
}
