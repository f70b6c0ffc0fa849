//! A client of PyTorch's `TCPStore`.
//!
//! A request is an operation's byte and its fields. Keys and values start with a `u64` length, and
//! numbers are in the server's byte order, which is little-endian wherever symheap runs.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;

use symheap_core::Deadline;

use super::stream::Stream;
use crate::socket::Socket;

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const CHECK: u8 = 5;

const MAGIC: u32 = 0x3C85_F7CE;

/// A reply that no store would give is [`ErrorKind::InvalidData`].
pub(super) struct TorchStore {
    socket: Socket,
}

impl TorchStore {
    pub(super) fn greet(socket: Socket, deadline: Deadline) -> io::Result<Self> {
        let store = Self { socket };
        store.request(VALIDATE, &[&MAGIC.to_le_bytes()], deadline)?;
        Ok(store)
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Returns once the store has the value.
    pub(super) fn set(&self, key: &str, value: &[u8], deadline: Deadline) -> io::Result<()> {
        self.request(SET, &[&blob(key.as_bytes()), &blob(value)], deadline)?;
        if self.has(key, deadline)? { Ok(()) } else { Err(ErrorKind::InvalidData.into()) }
    }

    /// The value, of at most `limit` bytes, if there is one yet.
    pub(super) fn get(
        &self,
        key: &str,
        limit: usize,
        deadline: Deadline,
    ) -> io::Result<Option<Vec<u8>>> {
        // The older server hangs up on a request for a key that it lacks.
        if !self.has(key, deadline)? {
            return Ok(None);
        }
        let mut reply = self.request(GET, &[&blob(key.as_bytes())], deadline)?;
        let length = u64::from_le_bytes(reply.read_array()?);
        if length > limit as u64 {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut value = vec![0; length as usize];
        reply.read_exact(&mut value).map(|()| Some(value))
    }

    fn has(&self, key: &str, deadline: Deadline) -> io::Result<bool> {
        let one_key = [&1_u64.to_le_bytes()[..], &blob(key.as_bytes())];
        match self.request(CHECK, &one_key, deadline)?.read_array()? {
            [0] => Ok(true),
            [1] => Ok(false),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }

    fn request(&self, op: u8, fields: &[&[u8]], deadline: Deadline) -> io::Result<Stream<'_>> {
        let mut stream = Stream { socket: self.socket.as_fd(), deadline };
        stream.write_all(&[&[op], &fields.concat()[..]].concat()).map(|()| stream)
    }
}

fn blob(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}
