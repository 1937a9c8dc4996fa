//! Finds where messages end in binary streams, which have no delimiter to go by.

use super::coding::Unreadable;

/// Both formats give a message's length within its first five bytes.
const PREFIX: usize = 5;

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// A flag byte, then the length of the rest: gRPC, gRPC-Web and Connect.
    Grpc,
    /// The length of the whole message comes first.
    AwsEvents,
}

pub(super) struct Framing {
    format: Format,
    prefix: [u8; PREFIX],
    prefix_read: usize,
    /// What is still to come of the current message, after its prefix.
    left: usize,
}

impl Framing {
    pub(super) fn new(format: Format) -> Self {
        Self { format, prefix: [0; PREFIX], prefix_read: 0, left: 0 }
    }

    /// Follows the stream over `piece`. Returns the end of the last message that ends in it, or 0.
    pub(super) fn advance(&mut self, piece: &[u8]) -> Result<usize, Unreadable> {
        let (mut at, mut end) = (0, 0);
        while let Some(&byte) = piece.get(at) {
            if let Some(slot) = self.prefix.get_mut(self.prefix_read) {
                *slot = byte;
                at += 1;
                self.prefix_read += 1;
                if self.prefix_read < PREFIX {
                    continue;
                }
                self.left = self.length()?;
            }
            let step = self.left.min(piece.len() - at);
            at += step;
            self.left -= step;
            if self.left == 0 {
                (self.prefix_read, end) = (0, at);
            }
        }
        Ok(end)
    }

    fn length(&self) -> Result<usize, Unreadable> {
        match (self.format, self.prefix) {
            (Format::Grpc, [flags, ..]) if flags & 1 == 1 => Err(Unreadable::CompressedMessage),
            (Format::Grpc, [_, length @ ..]) => Ok(u32::from_be_bytes(length) as usize),
            (Format::AwsEvents, [length @ .., _]) => {
                Ok((u32::from_be_bytes(length) as usize).saturating_sub(PREFIX))
            }
        }
    }
}
