//! Relays a WebSocket connection, masking the messages that go to the agent.
//!
//! Frames are streamed, not gathered into messages, so a message of any size takes a fixed amount of memory.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::WINDOW;
use super::scrubber::Scrubber;
use super::stream::{Masker, Unit};

const FINAL: u8 = 0x80;
const CONTINUATION: u8 = 0;
const LONGEST_CONTROL: u64 = 125;

/// Runs until both sides have closed. Returns the bytes that the agent sent and received.
/// `masked` is set as it goes, so that it is right for a relay that is cut too.
pub async fn relay_websocket(
    mut agent: impl AsyncRead + AsyncWrite + Unpin,
    mut upstream: impl AsyncRead + AsyncWrite + Unpin,
    scrubber: Option<Arc<Scrubber>>,
    masked: &mut bool,
) -> io::Result<(u64, u64)> {
    let Some(scrubber) = scrubber else {
        return tokio::io::copy_bidirectional(&mut agent, &mut upstream).await;
    };
    let (mut from_agent, to_agent) = tokio::io::split(agent);
    let (from_upstream, mut to_upstream) = tokio::io::split(upstream);
    let send = async {
        let sent = tokio::io::copy(&mut from_agent, &mut to_upstream).await?;
        // The upstream may have gone first, as it does after a closing handshake.
        let _ = to_upstream.shutdown().await;
        Ok(sent)
    };
    let receive = Inbound {
        from: BufReader::new(from_upstream),
        to: to_agent,
        masker: Masker::new(scrubber, Unit::Message),
        opcode: CONTINUATION,
        out: Vec::new(),
        written: 0,
    };
    tokio::try_join!(send, receive.run(masked))
}

struct Inbound<R, W> {
    from: BufReader<R>,
    to: W,
    masker: Masker,
    /// For the next data frame. It waits here while all of a message's first fragments are held back.
    opcode: u8,
    out: Vec<u8>,
    written: u64,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Inbound<R, W> {
    async fn run(mut self, masked: &mut bool) -> io::Result<u64> {
        let mut in_message = false;
        loop {
            let first = match self.from.read_u8().await {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && !in_message => break,
                first => first?,
            };
            let length = self.read_length().await?;
            let is_final = first & FINAL != 0;
            // Reserved bits mean an extension, such as compression, and fall to the last arm.
            match (first & !FINAL, in_message) {
                (8..=10, _) if is_final && length <= LONGEST_CONTROL => {
                    self.pass_control(first, length).await?;
                    continue;
                }
                (opcode @ (1 | 2), false) => self.opcode = opcode,
                (CONTINUATION, true) => {}
                _ => return Err(unreadable()),
            }
            self.pass_data(is_final, length).await?;
            *masked |= self.masker.masked();
            in_message = !is_final;
        }
        let _ = self.to.shutdown().await;
        Ok(self.written)
    }

    async fn read_length(&mut self) -> io::Result<u64> {
        match self.from.read_u8().await? {
            short @ ..126 => Ok(short.into()),
            126 => Ok(self.from.read_u16().await?.into()),
            127 => u64::try_from(self.from.read_i64().await?).map_err(|_| unreadable()),
            // A server must not mask its frames.
            _ => Err(unreadable()),
        }
    }

    async fn pass_control(&mut self, first: u8, length: u64) -> io::Result<()> {
        let mut payload = vec![0; length as usize];
        self.from.read_exact(&mut payload).await?;
        self.masker.scrubber().mask(&mut payload);
        self.put_header(first, length);
        self.write(&[payload.into()]).await
    }

    /// Passes a frame on, with the held end of the fragment before it and less its own.
    async fn pass_data(&mut self, is_final: bool, mut left: u64) -> io::Result<()> {
        let available = self.masker.held() as u64 + left;
        let length = if is_final { available } else { available.saturating_sub(WINDOW as u64) };
        if is_final || length > 0 {
            self.put_header(if is_final { FINAL | self.opcode } else { self.opcode }, length);
            self.opcode = CONTINUATION;
        }
        loop {
            let piece = self.read_piece(left).await?;
            left -= piece.len() as u64;
            let released =
                if is_final && left == 0 { self.masker.finish(piece) } else { self.masker.push(piece) };
            self.write(&released).await?;
            if left == 0 {
                return Ok(());
            }
        }
    }

    async fn read_piece(&mut self, most: u64) -> io::Result<Bytes> {
        if most == 0 {
            return Ok(Bytes::new());
        }
        let buffered = self.from.fill_buf().await?;
        if buffered.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let piece = usize::try_from(most).ok().and_then(|most| buffered.get(..most)).unwrap_or(buffered);
        let piece = Bytes::copy_from_slice(piece);
        self.from.consume(piece.len());
        Ok(piece)
    }

    fn put_header(&mut self, first: u8, length: u64) {
        self.out.push(first);
        match length {
            ..126 => self.out.push(length as u8),
            126..=0xFFFF => self.out.extend([126].into_iter().chain((length as u16).to_be_bytes())),
            _ => self.out.extend([127].into_iter().chain(length.to_be_bytes())),
        }
    }

    async fn write(&mut self, parts: &[Bytes]) -> io::Result<()> {
        for part in parts {
            self.out.extend_from_slice(part);
        }
        self.to.write_all(&self.out).await?;
        self.written += self.out.len() as u64;
        self.out.clear();
        self.to.flush().await
    }
}

fn unreadable() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the upstream sent a WebSocket frame that cannot be read")
}
