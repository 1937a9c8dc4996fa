//! Copies the log to a collector, at least once. The log itself is the queue, so an outage loses nothing.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request};
use keyleash_policy::Policy;
use keyleash_policy::settings::{Collector, Endpoint};
use keyleash_sdk::Code;
use serde_json::json;
use zeroize::Zeroizing;

use crate::audit::{Checkpoint, Stretch, Subject};
use crate::broker::{Broker, Config};
use crate::credentials::Remote;
use crate::home::Home;
use crate::outbound::{Dialler, Upstream};

const FAILURES_OF_AN_OUTAGE: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Shipper {
    failures: u32,
}

impl Shipper {
    /// Sends all that is due, and returns how long to wait if that failed.
    pub async fn ship(&mut self, broker: &Broker) -> Duration {
        let subject = Subject::new("collector");
        let Err(error) = catch_up(broker).await else {
            if std::mem::take(&mut self.failures) >= FAILURES_OF_AN_OUTAGE {
                broker.audit.record(&subject, &json!({ "detail": "the collector is up to date again" }));
            }
            return Duration::ZERO;
        };
        self.failures = self.failures.saturating_add(1);
        if self.failures == FAILURES_OF_AN_OUTAGE {
            let detail = format!("the audit collector does not take records: {error:#}");
            tracing::error!("{detail}");
            broker.detect_collector(&detail);
            broker.audit.record(&subject.refused(Code::UpstreamUnreachable), &json!({ "detail": detail }));
        }
        FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST_PAUSE)
    }
}

pub async fn catch_up(broker: &Broker) -> Result<()> {
    loop {
        let config = broker.config();
        let Some(collector) = &config.policy.audit().collector else { return Ok(()) };
        let destination = destination(collector, &broker.home);
        let after = broker.audit.shipped(destination.clone()).await?;
        let Some(Stretch { lines, seq, is_last }) = broker.audit.export(after).await? else { return Ok(()) };
        match collector {
            Collector::File(_) => {
                let file = destination.clone();
                tokio::task::spawn_blocking(move || append(Path::new(&file), &lines).context(file)).await??;
            }
            Collector::Https { endpoint, token_secret } => {
                post(&config, endpoint, token_secret.as_deref(), lines).await?
            }
        }
        broker.audit.note_shipped(destination, seq).await?;
        if is_last {
            return Ok(());
        }
    }
}

pub fn client(policy: &Policy, home: &Home, dialler: &Arc<Dialler>) -> Result<Option<Upstream>> {
    let Some(Collector::Https { endpoint, .. }) = &policy.audit().collector else { return Ok(None) };
    Ok(Some(Remote::at("the collector", endpoint, home, dialler)?.client))
}

/// Progress is kept under this name, so a new collector gets the log from its start.
pub fn destination(collector: &Collector, home: &Home) -> String {
    match collector {
        Collector::File(file) => home.beside_policy(file).display().to_string(),
        Collector::Https { endpoint, .. } => endpoint.to_string(),
    }
}

async fn post(config: &Config, to: &Endpoint, token: Option<&str>, lines: Vec<u8>) -> Result<()> {
    let mut request = Request::post(to.to_string()).header(CONTENT_TYPE, "application/x-ndjson");
    if let Some(name) = token {
        let secret = config.keyring.reveal(name).await?;
        let mut value = HeaderValue::from_bytes(&Zeroizing::new([b"Bearer ", secret.as_slice()].concat()))?;
        value.set_sensitive(true);
        request = request.header(AUTHORIZATION, value);
    }
    let client = config.collector.as_ref().context("it has no client")?;
    let status = client.fetch(request.body(lines.into())?).await?.status();
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}

/// The file is opened each time, so that it can be rotated.
fn append(path: &Path, lines: &[u8]) -> std::io::Result<()> {
    let mut file = OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(path)?;
    // The last shipment of a stop can overlap the one that it cut short.
    file.lock()?;
    drop_torn_write(&file, lines)?;
    file.write_all(lines)?;
    file.sync_data()
}

/// A crash or a full disk can leave the start of these same lines after the last checkpoint.
fn drop_torn_write(file: &File, lines: &[u8]) -> std::io::Result<()> {
    let length = file.metadata()?.len();
    let start = length.saturating_sub(2 * lines.len() as u64);
    let mut tail = vec![0; (length - start) as usize];
    file.read_exact_at(&mut tail, start)?;
    let is_checkpoint = |line: &&[u8]| line.starts_with(Checkpoint::START_OF_LINE) && line.ends_with(b"\n");
    let unsigned = tail.split_inclusive(|&byte| byte == b'\n').rev().take_while(|line| !is_checkpoint(line));
    let torn = tail.get(tail.len() - unsigned.map(<[u8]>::len).sum::<usize>()..).unwrap_or_default();
    // Its last line may be a checkpoint that these lines, having grown, lack.
    let whole_lines =
        torn.get(..memchr::memrchr(b'\n', torn).map_or(torn.len(), |end| end + 1)).unwrap_or_default();
    if !torn.is_empty() && lines.starts_with(whole_lines) {
        file.set_len(length - torn.len() as u64)?;
    }
    Ok(())
}
