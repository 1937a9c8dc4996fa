//! `audit verify`, `audit export`, `audit checkpoint` and `audit key`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::{Args, Subcommand};
use keyleash_sdk::{AuditVerified, ConsoleClient};
use serde_json::json;

use super::Context;
use super::output::{count, say_json};
use crate::audit::{Checkpoint, Kept, PublicKey, Verifier};

const LONGEST_LINE: u64 = 16 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Subcommand)]
pub enum Chain {
    /// Check that no record was changed, removed or reordered
    Verify(Verify),
    /// Print the whole log with its signatures, for `audit verify FILE`
    Export,
    /// Print a signed line that vouches for the log so far, to keep elsewhere
    Checkpoint,
    /// Print the public key that checks exports and receipts
    Key,
}

#[derive(Args)]
pub struct Verify {
    /// An export or a collector's copy, or `-` for stdin [default: the gateway's own log]
    #[arg(requires = "key")]
    file: Option<PathBuf>,
    /// As `audit key` prints it
    #[arg(long, value_name = "KEY|FILE", value_parser = parse_key)]
    key: Option<PublicKey>,
    /// Lines from `audit checkpoint`, or a collector's copy; they show an end that was cut off
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

impl Chain {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Verify(verify) => context.show(&verify.run(context).await?, verified),
            Self::Export => {
                export(&*context.console().await?, |lines| Ok(io::stdout().write_all(lines)?)).await
            }
            Self::Checkpoint => {
                Ok(say_json(&serde_json::to_string(&checkpoint(&*context.console().await?).await?)?)?)
            }
            Self::Key => {
                let key = public_key(&*context.console().await?).await?;
                context.show(&json!({ "public_key": key }), |_| &key)
            }
        }
    }
}

impl Verify {
    async fn run(self, context: &Context) -> Result<AuditVerified> {
        let start = |key| {
            let mut verifier = Verifier::new(key);
            self.checkpoint.iter().try_for_each(|file| verifier.compare_with(kept(file)?)).map(|()| verifier)
        };
        if let (Some(file), Some(key)) = (&self.file, &self.key) {
            let (mut verifier, mut lines) = (start(key.clone())?, Lines::of(file)?);
            while let Some(line) = lines.next()? {
                verifier.read_line(line)?;
            }
            return verifier.finish();
        }
        let console = context.console().await?;
        let mut verifier = start(match self.key {
            Some(key) => key,
            None => public_key(&console).await?,
        })?;
        export(&console, |lines| verifier.read(lines)).await?;
        verifier.finish()
    }
}

/// Stops at what was the end when it began, so that a busy gateway cannot keep it going.
async fn export(console: &ConsoleClient, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (end, mut after) = (checkpoint(console).await?.seq, 0);
    while after < end {
        let lines = console.get_bytes(&format!("/v1/audit/export?after={after}")).await?;
        take(&lines)?;
        let last = lines.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        after = serde_json::from_slice::<Checkpoint>(last).context("the log ended early")?.seq;
    }
    Ok(())
}

pub async fn checkpoint(console: &ConsoleClient) -> Result<Checkpoint> {
    Ok(console.get("/v1/audit/checkpoint").await?)
}

async fn public_key(console: &ConsoleClient) -> Result<PublicKey> {
    Ok(console.get("/v1/audit/key").await?)
}

pub fn parse_key(text: &str) -> Result<PublicKey, &'static str> {
    text.parse().or_else(|error| {
        std::fs::read_to_string(text).map_err(|_| error)?.trim_start_matches('\u{feff}').parse()
    })
}

/// Records among them are passed over.
fn kept(file: &Path) -> Result<Kept> {
    let (mut lines, name) = (Lines::of(file)?, file.display().to_string());
    let mut next = move || {
        while let Some(line) = lines.next()? {
            if memchr::memmem::find(line.get(..24).unwrap_or(line), b"\"checkpoint\"").is_some() {
                return serde_json::from_slice(line)
                    .map(Some)
                    .with_context(|| format!("a checkpoint in {name} is malformed"));
            }
        }
        Ok(None)
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}

/// A file's lines, whatever an editor has done to their ends.
struct Lines {
    reader: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
}

impl Lines {
    fn of(file: &Path) -> Result<Self> {
        let source: Box<dyn Read> = match file.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(file).with_context(|| format!("cannot read {}", file.display()))?),
        };
        Ok(Self { reader: BufReader::with_capacity(256 << 10, source), line: Vec::new() })
    }

    fn next(&mut self) -> Result<Option<&[u8]>> {
        loop {
            self.line.clear();
            match self.reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.line)? as u64 {
                0 => return Ok(None),
                length => {
                    ensure!(length < LONGEST_LINE, "a line is over {LONGEST_LINE} bytes, which no record is")
                }
            }
            if !content(&self.line).is_empty() {
                return Ok(Some(content(&self.line)));
            }
        }
    }
}

fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii()
}

fn verified(chain: &AuditVerified) -> String {
    let some = |number: u64, noun| (number > 0).then(|| count(number as usize, noun));
    let lines = [
        Some(format!(
            "The chain holds: {}, ending in {}.",
            count(chain.records as usize, "record"),
            chain.hash
        )),
        some(chain.pruned, "record").map(|records| format!("Retention has removed the first {records}.")),
        some(chain.passkey_approvals, "passkey approval")
            .map(|approvals| format!("Checked again: {approvals}.")),
        Some(some(chain.checkpoints, "checkpoint").map_or_else(
            || {
                "Only a checkpoint kept elsewhere can show that its end was not cut off: see --checkpoint."
                    .to_owned()
            },
            |checkpoints| format!("It agrees with {checkpoints} kept elsewhere."),
        )),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
