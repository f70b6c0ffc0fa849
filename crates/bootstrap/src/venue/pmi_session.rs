//! A client of PMI-1: lines of `name=value` words, one reply to each request.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::net::{AddressFamily, SocketType, sockopt};
use symheap_core::Deadline;

use super::stream::Stream;

/// The longest line either way. Slurm reads no more as one request.
const LINE_LIMIT: usize = 1024;

/// A copy of the launcher's descriptor, if that is still what a launcher would have passed.
pub(super) fn adopt(descriptor: RawFd) -> Option<OwnedFd> {
    // SAFETY: any number may be given, and the descriptor that it names is not changed.
    let copy = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) };
    // SAFETY: the copy is new, so nothing else owns it.
    let copy = (copy >= 0).then(|| unsafe { OwnedFd::from_raw_fd(copy) })?;
    let kind = (sockopt::socket_domain(&copy), sockopt::socket_type(&copy));
    (kind == (Ok(AddressFamily::UNIX), Ok(SocketType::STREAM))).then_some(copy)
}

pub(super) struct Session<'a> {
    stream: Stream<'a>,
    space: String,
}

impl<'a> Session<'a> {
    pub(super) fn open(socket: BorrowedFd<'a>, deadline: Deadline) -> io::Result<Self> {
        let mut session = Self { stream: Stream { socket, deadline }, space: String::new() };
        session.request("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        session.space = field(session.request("get_my_kvsname", "my_kvsname")?, "kvsname")?;
        Ok(session)
    }

    /// Others see the value after the next barrier.
    pub(super) fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        let request = format!("put kvsname={} key={key} value={value}", self.space);
        self.request(&request, "put_result").map(drop)
    }

    pub(super) fn barrier(&mut self) -> io::Result<()> {
        self.request("barrier_in", "barrier_out").map(drop)
    }

    pub(super) fn get(&mut self, key: &str) -> io::Result<String> {
        let request = format!("get kvsname={} key={key}", self.space);
        field(self.request(&request, "get_result")?, "value")
    }

    /// Without this, Hydra takes the process's exit for a crash.
    pub(super) fn close(mut self) -> io::Result<()> {
        self.request("finalize", "finalize_ack").map(drop)
    }

    fn request(&mut self, request: &str, reply: &str) -> io::Result<HashMap<String, String>> {
        let line = format!("cmd={request}\n");
        if line.len() > LINE_LIMIT {
            return Err(invalid(format!("a request would be over {LINE_LIMIT} bytes")));
        }
        self.stream.write_all(line.as_bytes())?;
        let line = self.read_line()?;
        let words = line.split_whitespace().filter_map(|word| word.split_once('='));
        let fields: HashMap<String, String> =
            words.map(|(name, value)| (name.into(), value.into())).collect();
        let is_done = fields.get("cmd").is_some_and(|command| command == reply)
            && fields.get("rc").is_none_or(|code| code == "0");
        if is_done { Ok(fields) } else { Err(invalid(format!("it answered {line:?}"))) }
    }

    fn read_line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        while line.len() < LINE_LIMIT {
            match self.stream.read_array()? {
                [b'\n'] => return Ok(String::from_utf8_lossy(&line).into_owned()),
                [byte] => line.push(byte),
            }
        }
        Err(invalid(format!("its answer is over {LINE_LIMIT} bytes")))
    }
}

fn field(mut fields: HashMap<String, String>, name: &str) -> io::Result<String> {
    fields.remove(name).ok_or_else(|| invalid(format!("its answer has no {name}")))
}

pub(super) fn invalid(cause: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}
