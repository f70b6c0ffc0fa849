//! The datagrams in which descriptors travel between the ranks of a host.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrAny, SocketAddrUnix,
    SocketFlags, SocketType, bind, recvmsg, sendmsg_addr, socket_with,
};
use rustix::process::Uid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_DATAGRAM: usize = 4096;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub token: u128,
    pub wanted: Wanted,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Wanted {
    Process,
    Chunk { offset: usize },
    Offered { number: u64, offset: usize },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Granted {
    pub bytes: usize,
    pub data: Vec<u8>,
}

pub type Reply = symheap_core::Result<Granted>;

pub struct Datagram<T> {
    /// `None` if the bytes were not a `T`.
    pub message: Option<T>,
    pub descriptor: Option<OwnedFd>,
    pub sender: Option<SocketAddrAny>,
    pub user: Option<Uid>,
}

/// A socket with an abstract name that the kernel picks, which vanishes with the process.
pub fn socket() -> Result<OwnedFd, Errno> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    bind(&socket, &SocketAddrUnix::new_unnamed())?;
    Ok(socket)
}

/// Never blocks, so that a stopped receiver holds nobody up.
pub fn send(
    socket: &OwnedFd,
    to: &SocketAddrAny,
    message: &impl Serialize,
    descriptor: Option<&OwnedFd>,
) -> Result<(), Errno> {
    let bytes = postcard::to_stdvec(message).map_err(|_| Errno::INVAL)?;
    let rights: Vec<_> = descriptor.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !rights.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&rights));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    sendmsg_addr(socket, to, &[IoSlice::new(&bytes)], &mut control, flags).map(drop)
}

pub fn receive<T: DeserializeOwned>(socket: &OwnedFd) -> Result<Datagram<T>, Errno> {
    let mut bytes = [0; MAX_DATAGRAM];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1), ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(&mut bytes)];
    let received = recvmsg(socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    // This is how the kernel says that it had no descriptor number left for us.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE);
    }
    let message = postcard::from_bytes(&bytes[..received.bytes]).ok();
    let mut datagram = Datagram { message, descriptor: None, sender: received.address, user: None };
    for attachment in control.drain() {
        match attachment {
            RecvAncillaryMessage::ScmRights(mut rights) => datagram.descriptor = rights.next(),
            RecvAncillaryMessage::ScmCredentials(sender) => datagram.user = Some(sender.uid),
            _ => {}
        }
    }
    Ok(datagram)
}
