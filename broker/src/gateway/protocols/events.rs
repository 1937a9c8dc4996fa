//! Splits a stream of server-sent events, however it is cut.

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    event: Event,
    after_cr: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// Every line but the data, each with its line feed.
    fields: Vec<u8>,
    pub data: Option<Vec<u8>>,
}

impl Events {
    /// The events that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<Event> {
        let mut complete = Vec::new();
        for piece in chunk.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            let follows_cr = std::mem::replace(&mut self.after_cr, piece.ends_with(b"\r"));
            match piece {
                b"\n" if follows_cr => {}
                [text @ .., b'\r' | b'\n'] => {
                    self.line.extend_from_slice(text);
                    complete.extend(self.end_line());
                }
                text => self.line.extend_from_slice(text),
            }
        }
        complete
    }

    /// The bytes of the event that is not complete yet.
    pub fn held(&self) -> usize {
        self.line.len() + self.event.fields.len() + self.event.data.as_ref().map_or(0, Vec::len)
    }

    fn end_line(&mut self) -> Option<Event> {
        let line = std::mem::take(&mut self.line);
        match (line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line), &mut self.event) {
            ([], event) => return Some(std::mem::take(event)),
            (
                [b'd', b'a', b't', b'a', b':', b' ', text @ ..] | [b'd', b'a', b't', b'a', b':', text @ ..],
                event,
            ) => match &mut event.data {
                Some(data) => data.extend([b"\n", text].concat()),
                None => event.data = Some(text.to_vec()),
            },
            (text, event) => event.fields.extend([text, b"\n"].concat()),
        }
        None
    }
}

impl Event {
    pub fn write_to(self, out: &mut Vec<u8>) {
        out.extend(self.fields);
        for line in self.data.iter().flat_map(|data| data.split(|&byte| byte == b'\n')) {
            out.extend([b"data: ", line, b"\n"].concat());
        }
        out.push(b'\n');
    }
}

#[cfg(test)]
#[path = "events_test.rs"]
mod tests;
