//! JSON lines, with open files attached, between the processes of one run.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Stdio;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

/// Room for the largest command line and environment that a kernel takes, as JSON.
const MAX_MESSAGE: usize = 16 << 20;
const MAX_FILES: usize = 8;
const FILE_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FILES));

pub struct Channel {
    stream: UnixStream,
    unread: Vec<u8>,
    /// How much of `unread` is known to hold no line end.
    searched: usize,
    files: VecDeque<OwnedFd>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, unread: Vec::new(), searched: 0, files: VecDeque::new() }
    }

    /// A channel, and its other end as the standard input of a child that calls [`Self::to_parent`].
    pub fn to_child() -> io::Result<(Self, Stdio)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        Ok((Self::adopt(ours.into())?, OwnedFd::from(theirs).into()))
    }

    pub fn to_parent() -> io::Result<Self> {
        Self::adopt(io::stdin().as_fd().try_clone_to_owned()?)
    }

    pub async fn send(&self, message: &impl Serialize, mut files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut rest = line.as_slice();
        while !rest.is_empty() {
            let send = || {
                let mut space = [MaybeUninit::uninit(); FILE_SPACE];
                let mut attached = SendAncillaryBuffer::new(&mut space);
                if !files.is_empty() {
                    attached.push(SendAncillaryMessage::ScmRights(files));
                }
                Ok(sendmsg(&self.stream, &[IoSlice::new(rest)], &mut attached, SendFlags::empty())?)
            };
            let sent = self.stream.async_io(Interest::WRITABLE, send).await?;
            rest = rest.get(sent..).unwrap_or_default();
            files = &[];
        }
        Ok(())
    }

    /// The next message, or none once the other side has gone. Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', self.unread.get(self.searched..).unwrap_or_default()) {
                let line: Vec<u8> = self.unread.drain(..=std::mem::take(&mut self.searched) + end).collect();
                return Ok(Some(serde_json::from_slice(&line)?));
            }
            self.searched = self.unread.len();
            if self.unread.len() > MAX_MESSAGE || self.files.len() > 64 * MAX_FILES {
                return Err(io::Error::other("the message is too large"));
            }
            if self.fill().await? == 0 {
                return Ok(None);
            }
        }
    }

    /// The next file that came with a message.
    pub fn take_file(&mut self) -> io::Result<OwnedFd> {
        self.files.pop_front().ok_or_else(|| io::Error::other("a message came without its file"))
    }

    pub fn take_stdio(&mut self) -> io::Result<[OwnedFd; 3]> {
        Ok([self.take_file()?, self.take_file()?, self.take_file()?])
    }

    fn adopt(socket: OwnedFd) -> io::Result<Self> {
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        Ok(Self::new(UnixStream::from_std(socket)?))
    }

    async fn fill(&mut self) -> io::Result<usize> {
        let Self { stream, unread, files, .. } = self;
        let receive = || {
            let mut bytes = [0; 16 << 10];
            let mut space = [MaybeUninit::uninit(); FILE_SPACE];
            let mut attached = RecvAncillaryBuffer::new(&mut space);
            let count =
                recvmsg(&*stream, &mut [IoSliceMut::new(&mut bytes)], &mut attached, RecvFlags::empty())?
                    .bytes;
            unread.extend(bytes.iter().take(count));
            for message in attached.drain() {
                let RecvAncillaryMessage::ScmRights(received) = message else { continue };
                for file in received {
                    fcntl_setfd(&file, FdFlags::CLOEXEC)?;
                    files.push_back(file);
                }
            }
            Ok(count)
        };
        stream.async_io(Interest::READABLE, receive).await
    }
}
