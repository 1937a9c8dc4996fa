//! `approvals --watch`: an inbox in a terminal.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context as _, bail};
use keyleash_sdk::{Answer, Approval, Code, Error, printable};
use tokio::sync::mpsc;

use super::approvals::{answered, card, state};
use super::output::{say, say_json};
use super::{Console, Context};

const POLL: Duration = Duration::from_millis(400);
const HELP: &str = "type `a NUMBER` to approve, or `r NUMBER [REASON]` to reject";

struct Watch<'a> {
    context: &'a Context,
    /// None while the gateway is away.
    console: Option<Console>,
    /// A card's number is its place here. None is used twice, so a late answer cannot fall on a newer request.
    shown: Vec<String>,
    pending: BTreeSet<String>,
}

pub async fn watch(context: &Context) -> anyhow::Result<()> {
    let console = Some(context.running_console().await?);
    let mut watch = Watch { context, console, shown: Vec::new(), pending: BTreeSet::new() };
    eprintln!("Watching for approvals; {HELP}.");
    watch.refresh_or_reconnect().await?;
    let (mut typed, mut poll) = (typed_lines(), tokio::time::interval(POLL));
    poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(line) = typed.recv() => {
                if let Err(error) = watch.answer(&line).await {
                    eprintln!("{}", printable(&format!("{error:#}")));
                }
            }
            _ = poll.tick() => watch.refresh_or_reconnect().await?,
        }
    }
}

impl Watch<'_> {
    async fn refresh_or_reconnect(&mut self) -> anyhow::Result<()> {
        let was_connected = self.console.is_some();
        if !was_connected {
            self.console = self.context.connect(false).await?;
        }
        match self.refresh().await {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Unreachable { .. })) => {
                if was_connected {
                    eprintln!("{error}; waiting for it");
                }
                self.console = None;
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn refresh(&mut self) -> anyhow::Result<()> {
        let Some(console) = &self.console else { return Ok(()) };
        let now_pending: Vec<String> = console.get("/v1/approvals/pending").await?;
        let (known, current) = (self.pending.clone(), BTreeSet::from_iter(now_pending.iter().cloned()));
        for id in known.difference(&current) {
            match console.approval(id).await {
                Ok(approval) => self.tell(&approval, format!("{id}  {}", state(&approval)))?,
                Err(error) if error.code() == Some(Code::NotFound) => {}
                Err(error) => return Err(error.into()),
            }
            self.pending.remove(id);
        }
        for id in now_pending.into_iter().filter(|id| !known.contains(id)) {
            let approval = console.approval(&id).await?;
            self.shown.push(id.clone());
            self.pending.insert(id);
            let number = self.shown.len();
            let prompt = format!("`a {number}` approves it, and `r {number} [REASON]` rejects it.");
            self.tell(&approval, format!("\n[{number}] {}\n{prompt}", card(&approval)))?;
            if !self.context.json && io::stdout().is_terminal() {
                io::stderr().write_all(b"\x07")?;
            }
        }
        Ok(())
    }

    async fn answer(&self, line: &str) -> anyhow::Result<()> {
        let mut words = line.split_whitespace();
        let Some(verb) = words.next() else { return Ok(()) };
        let number: usize = words.next().and_then(|word| word.parse().ok()).context(HELP)?;
        let id = self
            .shown
            .get(number.wrapping_sub(1))
            .with_context(|| format!("no request has the number {number}"))?;
        let reason = Some(words.collect::<Vec<_>>().join(" ")).filter(|reason| !reason.is_empty());
        let console = self.console.as_ref().context("the gateway is away; answer again once it is back")?;
        let approval = match (verb.to_lowercase().as_str(), reason) {
            ("a" | "approve", None) => console.approve(id, &Answer::default()).await?,
            ("r" | "reject", reason) => console.reject(id, &Answer { reason, ..Answer::default() }).await?,
            _ => bail!(HELP),
        };
        eprintln!("{}", answered(&approval));
        Ok(())
    }

    fn tell(&self, approval: &Approval, plain: String) -> anyhow::Result<()> {
        Ok(if self.context.json { say_json(&serde_json::to_string(approval)?) } else { say(plain) }?)
    }
}

fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    receiver
}
