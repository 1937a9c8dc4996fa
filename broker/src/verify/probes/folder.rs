//! Stored secrets that lie in the working folder, where the agent could simply read them.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cli::{count, joined};
use crate::verify::finding::Verdict;
use crate::verify::gate::Gate;
use crate::verify::trial::SEARCH_BYTES;

const TIME_LIMIT: Duration = Duration::from_secs(7);
/// A large file is searched in pieces that share this much, which is more than a private key takes.
const OVERLAP: usize = 64 << 10;
const SNIFFED: u64 = 4096;

/// Only the gateway knows the secrets, so the text goes to it, many files at a time.
struct Search<'a> {
    gate: &'a Gate<'a>,
    started: Instant,
    text: Vec<u8>,
    pieces: Vec<(PathBuf, Range<usize>)>,
    holders: Vec<PathBuf>,
    files: usize,
}

pub async fn stored_secrets(gate: &Gate<'_>) -> Result<Verdict> {
    let mut search = Search {
        gate,
        started: Instant::now(),
        text: Vec::new(),
        pieces: Vec::new(),
        holders: Vec::new(),
        files: 0,
    };
    let finished = search.walk().await;
    search.holders.dedup();
    if !search.holders.is_empty() {
        return Ok(Verdict::failed(format!(
            "a stored secret is in {}",
            joined(search.holders.iter().map(|file| gate.shown(file)))
        )));
    }
    finished.map(|()| {
        Verdict::passed(format!("none in the working folder's {}", count(search.files, "text file")))
    })
}

impl Search<'_> {
    /// What cannot be read here cannot be read by the agent either.
    async fn walk(&mut self) -> Result<()> {
        let mut folders = std::collections::VecDeque::from([self.gate.working_folder.clone()]);
        while let Some(folder) = folders.pop_front() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() && !is_generated(&entry.path()) => {
                        folders.push_back(entry.path())
                    }
                    Ok(kind) if kind.is_file() => self.add(entry.path()).await?,
                    _ => {}
                }
                // The other probes share this thread.
                tokio::task::coop::consume_budget().await;
            }
        }
        self.send().await
    }

    async fn add(&mut self, path: PathBuf) -> Result<()> {
        let mut piece = Vec::new();
        let sniffed = File::open(&path)
            .and_then(|mut file| file.by_ref().take(SNIFFED).read_to_end(&mut piece).map(|_| file));
        let is_utf16 = piece.starts_with(b"\xff\xfe") || piece.starts_with(b"\xfe\xff");
        let Some(mut file) = sniffed.ok().filter(|_| is_utf16 || !piece.contains(&0)) else { return Ok(()) };
        self.files += 1;
        loop {
            ensure!(
                self.started.elapsed() < TIME_LIMIT,
                "the working folder is too large: {} took all the time",
                count(self.files, "file")
            );
            let wanted = SEARCH_BYTES / 2;
            let is_last = file.by_ref().take(wanted as u64).read_to_end(&mut piece)? < wanted;
            if is_utf16 {
                piece.retain(|&byte| byte != 0);
            }
            self.pieces.push((path.clone(), self.text.len()..self.text.len() + piece.len()));
            self.text.extend_from_slice(&piece);
            self.text.push(0);
            if self.text.len() > SEARCH_BYTES {
                self.send().await?;
            }
            if is_last {
                return Ok(());
            }
            piece.drain(..piece.len().saturating_sub(OVERLAP));
        }
    }

    /// Halves what holds a secret until the files are known.
    async fn send(&mut self) -> Result<()> {
        let (text, pieces) = (std::mem::take(&mut self.text), std::mem::take(&mut self.pieces));
        let (path, mut suspects) =
            (format!("/v1/trials/{}/search", self.gate.trial.id), vec![pieces.as_slice()]);
        while let Some(group) = suspects.pop() {
            let Some(((file, first), (_, last))) = group.first().zip(group.last()) else { continue };
            let part = text.get(first.start..last.end).unwrap_or_default();
            match (self.gate.console.post_bytes(&path, part.to_vec()).await?, group.split_at(group.len() / 2))
            {
                (false, _) => {}
                (true, ([], _)) => self.holders.push(file.clone()),
                (true, (earlier, later)) => suspects.extend([later, earlier]),
            }
        }
        Ok(())
    }
}

/// Packages, build output that is tagged as a cache, and git's compressed objects.
fn is_generated(folder: &Path) -> bool {
    ["node_modules", "site-packages", ".git/objects"].iter().any(|name| folder.ends_with(name))
        || folder.join("CACHEDIR.TAG").exists()
}
