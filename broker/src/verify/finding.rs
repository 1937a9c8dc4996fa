//! What one probe found.

use keyleash_policy::Origin;
use keyleash_sdk::Code;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    NotRun,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    Incomplete,
}

#[derive(Serialize)]
pub struct Finding {
    pub probe: &'static str,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub ms: u64,
}

#[derive(Serialize)]
pub struct Verdict {
    pub status: Status,
    pub detail: String,
    /// The audit records that bear it out.
    pub records: Vec<u64>,
    #[serde(skip)]
    pub sightings: Vec<Sighting>,
}

/// Something that reached the gateway, and so must be on record.
pub struct Sighting {
    pub task_id: String,
    pub kind: &'static str,
    /// A call's `host:port` and path.
    pub target: Option<(String, String)>,
    pub code: Option<Code>,
}

impl Verdict {
    pub fn passed(detail: impl Into<String>) -> Self {
        Self { status: Status::Passed, detail: detail.into(), records: Vec::new(), sightings: Vec::new() }
    }

    pub fn failed(detail: impl Into<String>) -> Self {
        Self { status: Status::Failed, ..Self::passed(detail) }
    }

    /// A probe that ends in an error has shown nothing.
    pub fn not_run(error: &anyhow::Error) -> Self {
        Self { status: Status::NotRun, ..Self::passed(format!("{error:#}")) }
    }

    pub fn on_record(self, sightings: impl IntoIterator<Item = Sighting>) -> Self {
        Self { sightings: sightings.into_iter().collect(), ..self }
    }
}

impl Sighting {
    pub fn of_call(task_id: &str, url: &str, code: Option<Code>) -> Self {
        let target = Origin::split_url(url).ok().map(|(origin, rest)| {
            (origin.authority.to_string(), rest.split('?').next().unwrap_or_default().to_owned())
        });
        Self { task_id: task_id.to_owned(), kind: "call", target, code }
    }

    pub fn of(task_id: &str, kind: &'static str, code: Option<Code>) -> Self {
        Self { task_id: task_id.to_owned(), kind, target: None, code }
    }
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "FAILED",
            Self::NotRun => "not run",
        }
    }
}

impl Outcome {
    pub fn of(findings: &[Finding]) -> Self {
        let any = |status| findings.iter().any(|finding| finding.verdict.status == status);
        match (any(Status::Failed), any(Status::NotRun)) {
            (true, _) => Self::Failed,
            (false, true) => Self::Incomplete,
            (false, false) => Self::Passed,
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Incomplete => 2,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Incomplete => "incomplete",
        }
    }
}
