//! git's smart HTTP protocol. A push is judged by its command list, whose object ids bind the pack.

use super::Intent;
use crate::denial::brief;
use crate::grant::Stance;
use crate::{Denial, Pin};

pub(crate) const FETCH: &str = "git.fetch";
pub(crate) const DISCOVER: &str = "git.discover";
pub(crate) const PUSH: &str = "git.push";
pub(crate) const PUSH_PROTECTED: &str = "git.push_protected";
pub(crate) const PUSH_OPTION: &str = "git.push_option";
pub(crate) const DELETE: &str = "git.delete";

/// All of a push that comes before the pack.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Push {
    pub commands: Vec<Command>,
    pub capabilities: Vec<String>,
    pub options: Vec<String>,
    /// Its length in bytes.
    pub length: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    pub old: String,
    pub new: String,
    pub name: String,
}

impl Push {
    /// Reads the start of a push's body. `None` means that more bytes are needed.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Denial> {
        let mut rest = bytes;
        let mut push = Self::default();
        let Some(lines) = section(&mut rest)? else { return Ok(None) };
        for line in lines.into_iter().filter(|line| !line.strip_prefix("shallow ").is_some_and(is_object_id))
        {
            let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
            if command == "push-cert" {
                return Err(Denial::ambiguous("a signed push cannot be judged", "Push with --no-signed."));
            }
            push.commands.push(Command::parse(command)?);
            // git stops at a second NUL, and takes `name=value` as a request for `name`.
            let listed = capabilities.split('\0').take(1).flat_map(str::split_ascii_whitespace);
            push.capabilities.extend(listed.filter_map(|item| item.split('=').next()).map(str::to_owned));
        }
        if push.asks_for("push-options") {
            let Some(options) = section(&mut rest)? else { return Ok(None) };
            push.options = options.into_iter().map(str::to_owned).collect();
        }
        push.length = bytes.len() - rest.len();
        Ok(Some(push))
    }

    pub fn asks_for(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|asked| asked == capability)
    }

    pub(crate) fn intents(&self, protected: &[Pin]) -> Vec<Intent> {
        // Before a large push, git sends an empty one to see whether it will be let in.
        if self.commands.is_empty() {
            return vec![Intent::new(DISCOVER)];
        }
        let commands = self.commands.iter().flat_map(|Command { old, new, name }| {
            let is_protected = protected.iter().any(|pin| pin.matches(Some(name), Stance::Restrict));
            let keys: &[&str] = match (new.bytes().all(|digit| digit == b'0'), is_protected) {
                (false, false) => &[PUSH],
                (false, true) => &[PUSH_PROTECTED],
                (true, false) => &[DELETE],
                (true, true) => &[DELETE, PUSH_PROTECTED],
            };
            keys.iter().map(|key| Intent::new(*key).with("ref", name).with("old", old).with("new", new))
        });
        commands
            .chain(self.options.iter().map(|option| Intent::new(PUSH_OPTION).with("option", option)))
            .collect()
    }
}

impl Command {
    fn parse(line: &str) -> Result<Self, Denial> {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [old, new, name]
                if is_object_id(old) && is_object_id(new) && old.len() == new.len() && is_ref(name) =>
            {
                Ok(Self { old: old.into(), new: new.into(), name: name.into() })
            }
            _ => Err(malformed(&format!("`{}` is not a command", brief(line)))),
        }
    }
}

/// The lines up to a flush packet.
fn section<'b>(rest: &mut &'b [u8]) -> Result<Option<Vec<&'b str>>, Denial> {
    let mut lines = Vec::new();
    loop {
        let Some((digits, after)) = rest.split_first_chunk::<4>() else { return Ok(None) };
        let mut length = [0; 2];
        hex::decode_to_slice(digits, &mut length).map_err(|_| malformed("a packet's length is not hex"))?;
        let length = match usize::from(u16::from_be_bytes(length)) {
            0 => {
                *rest = after;
                return Ok(Some(lines));
            }
            1..=4 => return Err(malformed("a packet is empty")),
            length => length - 4,
        };
        let Some((line, after)) = after.split_at_checked(length) else { return Ok(None) };
        let line = str::from_utf8(line).map_err(|_| malformed("a packet is not UTF-8"))?;
        lines.push(line.strip_suffix('\n').unwrap_or(line));
        *rest = after;
    }
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// git's own rules for a ref's name, as far as they decide which ref is meant.
fn is_ref(name: &str) -> bool {
    name.starts_with("refs/")
        && !name.contains("..")
        && !name.contains(|c: char| c.is_control() || "~^:?*[\\".contains(c))
        && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
}

pub(crate) fn malformed(why: &str) -> Denial {
    Denial::ambiguous(
        format!("this is not a request of git's smart protocol: {why}"),
        "Use git itself, over https.",
    )
}
