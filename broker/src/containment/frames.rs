//! Follows the frames in one direction of a WebSocket, to see their payloads. It changes nothing.

use crate::refusal::Refused;

#[derive(Default)]
pub struct Frames {
    /// Of the next frame, as far as it has come.
    header: Vec<u8>,
    left: u64,
    /// Turned so that its first byte is for the next byte of the payload.
    mask: [u8; 4],
    is_control: bool,
    is_final: bool,
    plain: Vec<u8>,
}

/// Part of a payload, unmasked.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// A control frame can stand between two fragments of a message.
    pub is_control: bool,
    pub ends_message: bool,
}

impl Frames {
    pub fn follow(&mut self, mut bytes: &[u8], mut see: impl FnMut(Piece<'_>) -> Refused<()>) -> Refused<()> {
        while let Some((&byte, after)) = bytes.split_first() {
            if self.left == 0 {
                self.header.push(byte);
                bytes = after;
                if self.take_header().is_none() {
                    continue;
                }
            }
            let (payload, rest) =
                bytes.split_at(usize::try_from(self.left).unwrap_or(usize::MAX).min(bytes.len()));
            self.plain.clear();
            self.plain.extend(payload.iter().zip(self.mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
            self.mask.rotate_left(payload.len() % 4);
            (bytes, self.left) = (rest, self.left - payload.len() as u64);
            let ends_message = self.left == 0 && self.is_final && !self.is_control;
            see(Piece { bytes: &self.plain, is_control: self.is_control, ends_message })?;
        }
        Ok(())
    }

    /// None until the header is whole.
    fn take_header(&mut self) -> Option<()> {
        let (&[first, second], rest) = self.header.split_first_chunk()?;
        let (length, rest) = match second & 0x7f {
            126 => {
                rest.split_first_chunk().map(|(length, rest)| (u16::from_be_bytes(*length).into(), rest))?
            }
            127 => rest.split_first_chunk().map(|(length, rest)| (u64::from_be_bytes(*length), rest))?,
            short => (short.into(), rest),
        };
        self.mask = if second & 0x80 == 0 { [0; 4] } else { *rest.first_chunk()? };
        (self.left, self.is_final, self.is_control) = (length, first & 0x80 != 0, first & 0x08 != 0);
        self.header.clear();
        Some(())
    }
}

#[cfg(test)]
#[path = "frames_tests.rs"]
mod tests;
