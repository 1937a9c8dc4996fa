//! The agent's end of a WebSocket, under the same watch and budgets as a body and a reply.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use keyleash_policy::Measure;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Tally;
use super::frames::Frames;
use super::lookout::Seam;
use crate::refusal::Refused;

pub struct Socket<'t, Io> {
    io: Io,
    tally: &'t mut Tally,
    outward: Frames,
    inward: Frames,
    /// For messages, and for control frames.
    seams: (Seam, Seam),
}

impl Tally {
    pub fn socket<Io>(&mut self, io: Io) -> Socket<'_, Io> {
        Socket {
            io,
            tally: self,
            outward: Frames::default(),
            inward: Frames::default(),
            seams: Default::default(),
        }
    }
}

impl<Io> Socket<'_, Io> {
    fn send(&mut self, bytes: &[u8]) -> Refused<()> {
        let Self { tally, outward, seams: (data, control), .. } = self;
        let Some(lookout) = &tally.lookout else { return Ok(()) };
        if lookout.has_canaries() {
            outward.follow(bytes, |piece| {
                lookout.search(piece.bytes, if piece.is_control { control } else { data })
            })?;
        }
        if let Some(usage) = &mut tally.usage {
            lookout.note(tally.tab.check_room(Measure::ModelTokens, 1))?;
            usage.sent += bytes.len() as u64;
        }
        lookout.admit(bytes.len())
    }

    fn received(&mut self, bytes: &[u8]) -> Refused<()> {
        let Tally { tab, usage, reported, .. } = self.tally;
        if let Some(usage) = usage {
            self.inward.follow(bytes, |piece| {
                if !piece.is_control {
                    usage.read(piece.bytes);
                }
                if let Some(tokens) = piece.ends_message.then(|| usage.take_report()).flatten() {
                    *reported = Some(reported.unwrap_or(0).saturating_add(tokens));
                    // The answer that passes the limit is delivered; the next question is not.
                    tab.add(Measure::ModelTokens, tokens).ok();
                }
                Ok(())
            })?;
        }
        self.tally.count(bytes.len() as u64)
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Socket<'_, Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(context, buffer))?;
        let sent = match buffer.filled().get(start..) {
            Some(new @ [_, ..]) => self.send(new),
            _ => Ok(()),
        };
        Poll::Ready(sent.map_err(|refusal| {
            buffer.set_filled(start);
            io::Error::other(refusal)
        }))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Socket<'_, Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.tally.check_room(bytes.len() as u64).map_err(io::Error::other)?;
        let written = ready!(Pin::new(&mut self.io).poll_write(context, bytes))?;
        self.received(bytes.get(..written).unwrap_or(bytes)).map_err(io::Error::other)?;
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
